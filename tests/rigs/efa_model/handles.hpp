// Owners of a descriptor and of a mapping. weft::Descriptor closes itself in a forked child, which
// the descriptors of libibverbs do not.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <utility>

namespace efa_model {

class File {
 public:
  File() = default;
  explicit File(int fd) : fd_(fd) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~File() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Unmap {
  size_t size = 0;
  void operator()(void* address) const { munmap(address, size); }
};

template <class T>
using Mapping = std::unique_ptr<T, Unmap>;

// Empty on failure, with errno set.
template <class T>
Mapping<T> map_shared(const File& file, size_t size, int protection = PROT_READ | PROT_WRITE) {
  void* address = mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0);
  return Mapping<T>(address == MAP_FAILED ? nullptr : static_cast<T*>(address), Unmap{size});
}

}  // namespace efa_model
