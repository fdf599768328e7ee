// File descriptors that a forked child does not keep.
//
// A child that held our sockets would hide the parent's death from its peers, so every descriptor
// is on a process-wide list that the child closes right after fork. Close-on-exec covers
// posix_spawn, system and popen, which run no fork handlers: ask for it when opening.
#pragma once

#include <utility>

namespace weft {

namespace detail {
inline unsigned fork_depth = 0;  // written only in a new child, which has one thread
}

class ForkGeneration {
 public:
  // True in a forked child, where the object is only a copy whose threads and descriptors are gone.
  bool inherited() const { return depth_ != detail::fork_depth; }

 private:
  unsigned depth_ = detail::fork_depth;
};

// Holds back fork in every thread for a scope. Barriers may nest.
class ForkBarrier {
 public:
  ForkBarrier();
  ~ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
};

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(Descriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), fork_generation_(other.fork_generation_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(fork_generation_, other.fork_generation_);
    other.reset();
    return *this;
  }
  ~Descriptor() { reset(); }

  // Owns the result of `call`. If that is negative, the result is empty and errno is kept.
  template <class Call>
  static Descriptor open(Call call) {
    const ForkBarrier barrier;
    return Descriptor(call());
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset();
  void release();  // gives up ownership without closing

 private:
  explicit Descriptor(int fd);

  int fd_ = -1;
  ForkGeneration fork_generation_;
};

}  // namespace weft
