#pragma once

#include <algorithm>

#include "base/time.hpp"

namespace weft::reliable {

// How long a peer has been silent, leaving out the time in which this process was stopped. That
// shows as a timer that fires very late, so the owner keeps one running at short intervals.
class IdleTimeout {
 public:
  explicit IdleTimeout(Time now) : heard_(now) {}

  Time heard() const { return heard_; }
  void on_heard(Time now) { heard_ = now; }

  void on_timer(Time due, Time now) {
    if (now > due && now - due > kStopped) heard_ = std::min(heard_ + (now - due), now);
  }

  Time runs_out(Duration timeout) const {
    return timeout == 0s || timeout > kNever - heard_ ? kNever : heard_ + timeout;
  }

 private:
  static constexpr Duration kStopped = 50ms;

  Time heard_;
};

}  // namespace weft::reliable
