// Learns through userfaultfd when watched addresses lose their pages: by munmap, mremap, a mapping
// made over them, MADV_DONTNEED and its kin, or a shrinking heap.
//
// The kernel holds the thread that made the change until the event has been read, and that thread
// may hold any lock, the allocator's included. So the reading thread takes no lock and never
// allocates: it only appends to a change log. Caches read the log before each lookup, and a
// notifier thread passes it on to listeners.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "memory/range.hpp"

namespace weft::memory {

// Whether a GPU's kernels may read this process's ordinary memory. NVIDIA's driver then refuses any
// mapping that a userfaultfd watches, and the fault ends the program.
bool gpu_may_read_host_memory();

// Thread-safe. In a forked child an inherited monitor watches nothing.
class Monitor {
 public:
  class Listener {
   public:
    // Runs on the notifier thread, shortly after the change. May lock, allocate, unmap, subscribe
    // and unsubscribe, but not add or remove a listener.
    virtual void changed(Range range) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  using Cursor = uint64_t;

  // munmap frees the addresses before it reports them. Until it returns, another thread can map
  // them again, and only a system call can find out that this may have happened.
  enum class SyncLevel { kCompletedCalls, kCallsInProgress };

  // This binary's monitor, which runs while anyone holds it. Throws Error, naming the cause, where
  // userfaultfd is denied or has no write-protect mode.
  static std::shared_ptr<Monitor> shared();

  // Watches the pages of `range`. Returns 0, or a positive errno if they cannot be watched: EBUSY
  // if another userfaultfd has them, and EINVAL unless they are private anonymous memory.
  int subscribe(Range range) noexcept;

  // Undoes one successful subscribe of the same range, whether or not it is still mapped.
  void unsubscribe(Range range) noexcept;

  // After `remove` returns, the listener is not running and will not be called.
  void add(Listener& listener);
  void remove(Listener& listener);

  // False if a change to `range` may not have reached the listeners yet. Makes a system call, and
  // never waits for a listener.
  bool valid(Range range) const noexcept;

  // Waits until the log holds the changes of the calls that `level` names. False if calls in
  // progress keep coming.
  bool sync(SyncLevel level) const noexcept;

  Cursor log_end() const noexcept;

  // Advances `cursor`. A reader that fell behind gets kEveryAddress.
  std::optional<Range> next_change(Cursor& cursor) const noexcept;

 private:
  struct State;

  Monitor();
  ~Monitor();

  std::unique_ptr<State> state_;
};

}  // namespace weft::memory
