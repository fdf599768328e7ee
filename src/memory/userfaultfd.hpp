#pragma once

#include <array>
#include <span>

#include "base/descriptor.hpp"
#include "memory/range.hpp"

namespace weft::memory {

// A userfaultfd that reports changes to the address space and never a page fault: ranges are
// watched in write-protect mode, and no page is ever protected. In missing mode, the kernel's own
// writes to untouched pages, as by read(), would fail.
class Userfaultfd {
 public:
  static constexpr size_t kBatch = 16;

  Userfaultfd();  // throws Error

  // Returns 0 or a positive errno.
  int watch(Range pages) const;
  void unwatch(Range pages) const;

  // True from before a watched range is unmapped until after its event has been read.
  bool change_in_progress() const;

  // These four take no lock and allocate nothing. `wait` returns false once `interrupt` was called.
  bool wait() const;
  void interrupt() const;
  std::span<const Range> read(std::array<Range, kBatch>& changes) const;
  void close_events() const;  // stops all watching, and frees the threads that wait for a read

 private:
  Descriptor events_;
  Descriptor interrupt_;
};

}  // namespace weft::memory
