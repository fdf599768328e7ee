#include "base/poller.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace weft {
namespace {

timespec to_timespec(Duration duration) {
  return {.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
}

}  // namespace

Poller::Poller() : epoll_(Descriptor::open([] { return epoll_create1(EPOLL_CLOEXEC); })) {
  if (!epoll_) throw_errno("creating an epoll set");
}

void Poller::add(int fd, Watcher* watcher) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = watcher}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("watching a descriptor");
}

void Poller::watch_output(int fd, Watcher* watcher, bool wanted) {
  epoll_event event{.events = wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.ptr = watcher}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) != 0) throw_errno("watching a descriptor");
}

void Poller::remove(int fd, const Watcher* watcher) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (watcher == nullptr) return;
  for (int i = 0; i < fetched_count_; ++i) {
    if (fetched_[i].data.ptr == watcher) fetched_[i].data.ptr = nullptr;
  }
}

bool Poller::dispatch() {
  fetched_count_ = epoll_wait(epoll_.get(), fetched_.data(), static_cast<int>(fetched_.size()), 0);
  const bool any = fetched_count_ > 0;
  for (int i = 0; i < fetched_count_; ++i) {
    auto* watcher = static_cast<Watcher*>(fetched_[i].data.ptr);
    if (watcher != nullptr) watcher->on_ready(fetched_[i].events);
  }
  fetched_count_ = 0;
  return any;
}

bool wait_readable(int fd, Time deadline) {
  pollfd entry{.fd = fd, .events = POLLIN};
  return wait_readable({&entry, 1}, deadline);
}

bool wait_readable(std::span<pollfd> any_of, Time deadline) {
  if (deadline == kNever) return ppoll(any_of.data(), any_of.size(), nullptr, nullptr) > 0;
  const timespec timeout = to_timespec(std::max<Duration>(deadline - Clock::now(), 0s));
  return ppoll(any_of.data(), any_of.size(), &timeout, nullptr) > 0;
}

EventFd::EventFd()
    : event_(Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  if (!event_) throw_errno("creating an eventfd");
}

void EventFd::signal() const {
  eventfd_write(event_.get(), 1);
}

void EventFd::clear() const {
  eventfd_t count = 0;
  eventfd_read(event_.get(), &count);
}

TimerFd::TimerFd()
    : timer_(Descriptor::open(
          [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })) {
  if (!timer_) throw_errno("creating a timerfd");
}

void TimerFd::expire_by(Time deadline) {
  if (deadline < deadline_) expire_at(deadline);
}

void TimerFd::expire_at(Time deadline) {
  deadline_ = deadline;
  // A time of zero would switch the timer off.
  const itimerspec setting{.it_value = to_timespec(std::max(deadline.time_since_epoch(), 1ns))};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void TimerFd::on_ready(uint32_t /*events*/) {
  uint64_t expirations = 0;
  if (::read(timer_.get(), &expirations, sizeof expirations) > 0) deadline_ = kNever;
}

}  // namespace weft
