#pragma once

#include <algorithm>

#include "base/time.hpp"

namespace weft::reliable {

// The silence after which an idle peer is probed: short enough to meet a closed port within a
// second, unless the link has so many peers that their probes would be a load. Where a closed port
// ends nothing, the probes only have to keep a firewall's state alive.
inline Duration keep_alive_interval(size_t peers, Duration timeout, bool refusals_end = true) {
  const Duration cheap =
      std::max<Duration>(refusals_end ? 300ms : 5s, 2ms * static_cast<Duration::rep>(peers));
  return timeout == 0s ? cheap : std::min(cheap, timeout / 4);
}

// The time since a peer last showed progress, leaving out the time in which this process was
// stopped. A stop shows as a timer that fires very late, so the owner keeps a short timer running.
class IdleTimeout {
 public:
  explicit IdleTimeout(Time now) : heard_(now) {}

  Time heard() const { return heard_; }
  void on_heard(Time now) { heard_ = now; }

  // Call from each timer, with the time that the timer was set for. A `timeout` of zero is never.
  bool expired(Time due, Time now, Duration timeout) {
    if (now > due && now - due > kStopped) heard_ = std::min(heard_ + (now - due), now);
    return now >= deadline(timeout);
  }

  Time deadline(Duration timeout) const {
    return timeout == 0s || timeout > kNever - heard_ ? kNever : heard_ + timeout;
  }

 private:
  static constexpr Duration kStopped = 50ms;

  Time heard_;
};

}  // namespace weft::reliable
