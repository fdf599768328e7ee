#include "base/descriptor.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <new>
#include <vector>

namespace weft {
namespace {

struct OpenDescriptors {
  std::recursive_mutex mutex;
  std::vector<bool> is_ours;
};

OpenDescriptors& open_descriptors();

void close_all_in_child() {
  OpenDescriptors& list = open_descriptors();
  for (size_t fd = 0; fd < list.is_ours.size(); ++fd) {
    if (list.is_ours[fd]) ::close(static_cast<int>(fd));
    list.is_ours[fd] = false;
  }
  ++detail::fork_depth;
  // The child's thread has a new id, so it cannot unlock what the parent's thread locked.
  new (&list.mutex) std::recursive_mutex;
}

OpenDescriptors& open_descriptors() {
  // Never destroyed: descriptors are closed as late as libfabric's own destructor.
  static OpenDescriptors* const list = [] {
    pthread_atfork([] { open_descriptors().mutex.lock(); },
                   [] { open_descriptors().mutex.unlock(); }, close_all_in_child);
    return new OpenDescriptors;
  }();
  return *list;
}

}  // namespace

ForkBarrier::ForkBarrier() {
  open_descriptors().mutex.lock();
}

ForkBarrier::~ForkBarrier() {
  open_descriptors().mutex.unlock();
}

Descriptor::Descriptor(int fd) {
  if (fd < 0) return;
  std::vector<bool>& is_ours = open_descriptors().is_ours;
  const auto index = static_cast<size_t>(fd);
  try {
    if (index >= is_ours.size()) is_ours.resize(index + 1);
  } catch (const std::bad_alloc&) {
    ::close(fd);
    errno = ENOMEM;
    return;
  }
  is_ours[index] = true;
  fd_ = fd;
}

void Descriptor::release() {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || fork_generation_.inherited()) return;
  const ForkBarrier barrier;
  open_descriptors().is_ours[static_cast<size_t>(fd)] = false;
}

void Descriptor::reset() {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || fork_generation_.inherited()) return;
  const int saved_errno = errno;
  const ForkBarrier barrier;
  open_descriptors().is_ours[static_cast<size_t>(fd)] = false;
  ::close(fd);
  errno = saved_errno;
}

}  // namespace weft
