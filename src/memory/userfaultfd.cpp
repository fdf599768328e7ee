#include "memory/userfaultfd.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"

// Older kernel headers lack these.
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef USERFAULTFD_IOC_NEW
#define USERFAULTFD_IOC_NEW _IO(0xAA, 0)
#endif

namespace weft::memory {
namespace {

Descriptor open_userfaultfd() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  // UFFD_USER_MODE_ONLY needs no privilege, but Linux 5.11.
  for (const int flags : {kFlags | UFFD_USER_MODE_ONLY, kFlags}) {
    Descriptor events =
        Descriptor::open([&] { return static_cast<int>(syscall(SYS_userfaultfd, flags)); });
    if (events) return events;
  }
  const int cause = errno;

  // An administrator may grant the device where the system call is not offered.
  const Descriptor device =
      Descriptor::open([] { return ::open("/dev/userfaultfd", O_RDWR | O_CLOEXEC); });
  Descriptor events = Descriptor::open([&] {
    return device ? ioctl(device.get(), USERFAULTFD_IOC_NEW, kFlags | UFFD_USER_MODE_ONLY) : -1;
  });
  if (events) return events;
  throw Error(cause,
              fmt::format("cannot use userfaultfd or /dev/userfaultfd: {}", errno_text(cause)));
}

}  // namespace

Userfaultfd::Userfaultfd()
    : events_(open_userfaultfd()),
      interrupt_(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); })) {
  if (!interrupt_) throw_errno("cannot make an eventfd");
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                             UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP};
  if (ioctl(events_.get(), UFFDIO_API, &api) != 0 ||
      (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
    throw Error(EOPNOTSUPP, "this kernel's userfaultfd has no write-protect mode");
  }
}

int Userfaultfd::watch(Range pages) const {
  uffdio_register request{.range = {pages.begin, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0 ? 0 : errno;
}

void Userfaultfd::unwatch(Range pages) const {
  // The range may be another userfaultfd's by now, and many kernels would let us end its watch.
  if (watch(pages) != 0) return;
  uffdio_range range{pages.begin, pages.size()};
  ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
}

bool Userfaultfd::change_in_progress() const {
  // The kernel says EAGAIN during a change, before it finds that the range is empty.
  uffdio_writeprotect nothing{};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
}

bool Userfaultfd::wait() const {
  std::array<pollfd, 2> watched{{{events_.get(), POLLIN, 0}, {interrupt_.get(), POLLIN, 0}}};
  poll(watched.data(), watched.size(), -1);
  return watched[1].revents == 0;
}

void Userfaultfd::interrupt() const {
  eventfd_write(interrupt_.get(), 1);
}

std::span<const Range> Userfaultfd::read(std::array<Range, kBatch>& changes) const {
  std::array<uffd_msg, kBatch> messages;
  const ssize_t size = ::read(events_.get(), messages.data(), sizeof messages);
  const size_t count = size > 0 ? static_cast<size_t>(size) / sizeof(uffd_msg) : 0;
  for (size_t i = 0; i < count; ++i) {
    const auto& about = messages[i].arg;
    changes[i] = messages[i].event == UFFD_EVENT_REMAP
                     ? Range{about.remap.from, about.remap.from + about.remap.len}
                     : Range{about.remove.start, about.remove.end};
  }
  return {changes.data(), count};
}

void Userfaultfd::close_events() const {
  // Closing a Descriptor takes a lock. dup3 closes the file, and leaves its number in use.
  dup3(interrupt_.get(), events_.get(), O_CLOEXEC);
}

}  // namespace weft::memory
