#include "provider/core/wait_object.hpp"

#include <algorithm>

namespace weft::provider {

Sleeper::Sleeper() {
  poller_.add(wakeup_.fd(), nullptr);
  wakeup_.arm();
}

void Sleeper::arm() {
  // A leader has armed it, and must not lose what has rung since.
  const std::lock_guard lock(mutex_);
  if (!led_) wakeup_.arm();
}

void Sleeper::watch(int fd) {
  const std::lock_guard lock(mutex_);
  watched_.reserve(watched_.size() + 1);
  if (std::count(watched_.begin(), watched_.end(), fd) == 0) poller_.add(fd, nullptr);
  watched_.push_back(fd);
  // A sleeper has not readied the newcomer.
  wakeup_.notify();
}

void Sleeper::unwatch(int fd) {
  const std::lock_guard lock(mutex_);
  watched_.erase(std::find(watched_.begin(), watched_.end(), fd));
  if (std::count(watched_.begin(), watched_.end(), fd) == 0) poller_.remove(fd, nullptr);
}

void Sleeper::start_round(bool led) {
  led_ = led;
  ++round_;
  round_over_.notify_all();
}

Sleeper::Lead::Lead(Sleeper& sleeper, uint64_t round, Time deadline) : sleeper_(sleeper) {
  std::unique_lock lock(sleeper.mutex_);
  if (sleeper.led_) {
    sleeper.round_over_.wait_until(lock, deadline, [&] { return sleeper.round_.load() != round; });
    return;
  }
  taken_ = true;
  sleeper.wakeup_.arm();
  sleeper.start_round(true);
}

Sleeper::Lead::~Lead() {
  if (!taken_) return;
  const std::lock_guard lock(sleeper_.mutex_);
  sleeper_.start_round(false);
}

}  // namespace weft::provider
