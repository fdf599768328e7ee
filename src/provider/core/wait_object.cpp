#include "provider/core/wait_object.hpp"

#include <algorithm>

namespace weft::provider {

WaitObject::WaitObject() {
  poller_.add(wakeup_.fd(), nullptr);
  wakeup_.arm();
}

void WaitObject::arm() {
  // A leader has armed the wake-up already, and arming again would lose a signal.
  const std::lock_guard lock(mutex_);
  if (!led_) wakeup_.arm();
}

void WaitObject::watch(int fd) {
  const std::lock_guard lock(mutex_);
  watched_.reserve(watched_.size() + 1);
  if (std::ranges::count(watched_, fd) == 0) poller_.add(fd, nullptr);
  watched_.push_back(fd);
  // A sleeping thread has not prepared the new worker for sleep.
  wakeup_.notify();
}

void WaitObject::unwatch(int fd) {
  const std::lock_guard lock(mutex_);
  watched_.erase(std::ranges::find(watched_, fd));
  if (std::ranges::count(watched_, fd) == 0) poller_.remove(fd, nullptr);
}

void WaitObject::start_round(bool led) {
  led_ = led;
  ++round_;
  round_over_.notify_all();
}

WaitObject::Leader::Leader(WaitObject& wait_object, uint64_t round, Time deadline)
    : wait_object_(wait_object) {
  std::unique_lock lock(wait_object.mutex_);
  if (wait_object.led_) {
    wait_object.round_over_.wait_until(lock, deadline,
                                       [&] { return wait_object.round_.load() != round; });
    return;
  }
  taken_ = true;
  wait_object.wakeup_.arm();
  wait_object.start_round(true);
}

WaitObject::Leader::~Leader() {
  if (!taken_) return;
  const std::lock_guard lock(wait_object_.mutex_);
  wait_object_.start_round(false);
}

}  // namespace weft::provider
