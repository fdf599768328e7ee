// Tells the progress thread when a worker's callers have stopped polling.
//
// Polls keep putting off a timer that the thread sleeps on. That costs a system call now and then,
// whereas a thread that woke to look would take the caller's core and cache each time. All but `fd`
// are called under the worker's lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/poller.hpp"

namespace weft::engine {

class Watchdog {
 public:
  static constexpr Duration kLongTimeout = 4ms;
  static constexpr Duration kShortTimeout = 800us;

  // Readable from its time-out until it is next fed.
  int fd() const { return timer_.fd(); }

  void feed(Time now) {
    if (deadline_ - now < timeout() / 2 || deadline_ - now > 2 * timeout()) restart(now);
  }

  // A caller takes longer to come back if it polls many workers in turn, or shares its core. It has
  // not stopped, and the progress thread would only take more of the core from it.
  void expect_absence(size_t workers, Duration wait_for_core) {
    const Duration absence = kPerWorker * static_cast<Duration::rep>(workers) + 8 * wait_for_core;
    long_timeout_ = std::clamp(absence, kLongTimeout, kLongestTimeout);
  }

  // Frames are held, and must leave soon even if no poll comes.
  void hurry() {
    hurry_asked_ = true;
    if (!hurried_) restart(Clock::now());
  }

  void always_hurry(bool always) { always_hurried_ = always; }

 private:
  static constexpr Duration kPerWorker = 100us;
  static constexpr Duration kLongestTimeout = 200ms;

  Duration timeout() const { return hurried_ ? kShortTimeout : long_timeout_; }

  [[gnu::noinline]] void restart(Time now) {
    hurried_ = std::exchange(hurry_asked_, false) || always_hurried_;
    deadline_ = now + timeout();
    timer_.expire_at(deadline_);
  }

  TimerFd timer_;
  Time deadline_{};
  Duration long_timeout_ = kLongTimeout;
  bool always_hurried_ = false;
  bool hurried_ = false;      // the deadline is a short one
  bool hurry_asked_ = false;  // since it was set
};

}  // namespace weft::engine
