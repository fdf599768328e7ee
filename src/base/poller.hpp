#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "base/descriptor.hpp"
#include "base/time.hpp"

namespace weft {

class Watcher {
 public:
  virtual void on_ready(uint32_t events) = 0;

 protected:
  ~Watcher() = default;
};

// A level-triggered epoll set. Its own descriptor is readable while any member is ready.
class Poller {
 public:
  Poller();

  int fd() const { return epoll_.get(); }

  // Throws Error. With a null watcher the descriptor only wakes those who wait.
  void add(int fd, Watcher* watcher);

  // Whether a descriptor that was added is also ready when it can be written to. Throws Error.
  void watch_output(int fd, Watcher* watcher, bool wanted);

  // Safe within on_ready: events already fetched for `watcher` are forgotten.
  void remove(int fd, const Watcher* watcher);

  // Calls the watchers of what is ready. True if there was any.
  bool dispatch();

 private:
  Descriptor epoll_;
  std::array<epoll_event, 32> fetched_{};
  int fetched_count_ = 0;
};

// Blocks until `fd` is readable, the deadline passes or a signal arrives. True if it is readable.
bool wait_readable(int fd, Time deadline);
bool wait_readable(std::span<pollfd> any_of, Time deadline);

// Readable from signal() until clear(). Any thread may signal.
class EventFd {
 public:
  EventFd();
  int fd() const { return event_.get(); }
  void signal() const;
  void clear() const;

 private:
  Descriptor event_;
};

// Readable from its deadline until its poller has dispatched it.
class TimerFd final : public Watcher {
 public:
  TimerFd();
  int fd() const { return timer_.get(); }

  // Goes off at `deadline` or sooner. Keeping an earlier setting saves a system call.
  void expire_by(Time deadline);

  // Goes off at `deadline`, and is not readable until then.
  void expire_at(Time deadline);

  void on_ready(uint32_t events) override;

 private:
  Descriptor timer_;
  Time deadline_ = kNever;
};

}  // namespace weft
