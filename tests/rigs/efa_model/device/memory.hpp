// How the device reaches a process's memory, with no help from that process.
#pragma once

#include <liburing.h>

#include <memory>

#include "base/bytes.hpp"
#include "commands.hpp"
#include "handles.hpp"

namespace efa_model {

// An io_uring whose registered buffers are a process's pinned regions. It copies through a pipe.
class PinnedPages {
 public:
  // Null if the process has no io_uring, or the kernel does not let the device take it.
  static std::unique_ptr<PinnedPages> take(pid_t process, int ring, io_uring_params layout);
  ~PinnedPages();

  bool read(int slot, uint64_t address, weft::Bytes into);
  bool write(int slot, uint64_t address, weft::ConstBytes from);
  void unpin(int slot);

 private:
  bool run(int opcode, const File& end, int slot, uint64_t address, size_t size);

  File file_;
  io_uring ring_{};
  bool mapped_ = false;
  File pipe_out_;
  File pipe_in_;
};

class Region {
 public:
  // Throws weft::Error if the dmabuf cannot be mapped or is too short.
  Region(const RegisterRegion& description, pid_t process, PinnedPages* pins, const File& dmabuf);
  ~Region();

  bool allows(uint32_t domain, uint64_t iova, uint64_t length, uint32_t access) const;

  // False if the memory is gone, which only memory that is not pinned can be.
  bool read(uint64_t iova, weft::Bytes into) const;
  bool write(uint64_t iova, weft::ConstBytes from) const;

 private:
  uint64_t address_of(uint64_t iova) const {
    return description_.address + iova - description_.iova;
  }

  RegisterRegion description_;
  pid_t process_;
  PinnedPages* pins_;  // null unless this region is pinned
  Mapping<std::byte> dmabuf_;
};

}  // namespace efa_model
