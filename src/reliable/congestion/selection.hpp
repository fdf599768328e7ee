// Gives a route the controller that suits its length.
//
// On a short path a queue is the clearest signal, and matters most. On a long one, jitter alone is
// longer than the queue that the delay controller aims at, so BBR takes over.
#pragma once

#include <cstdint>
#include <memory>

#include "reliable/congestion/controller.hpp"

namespace weft::reliable {

inline constexpr Duration kLongRoundTrip = 600us;

class Congestion {
 public:
  enum class Algorithm : uint8_t { kDelay, kBbr, kFixed };

  Congestion(Duration round_trip, Time now);
  explicit Congestion(size_t fixed_window);

  Algorithm algorithm() const { return algorithm_; }
  CongestionController* operator->() const { return controller_ ? controller_.get() : &idle_; }
  const CongestionController& operator*() const { return *operator->(); }

  // An idle peer must stay small, so its controller is dropped until there is data again. `on_idle`
  // does that only to the delay controller, since BBR takes many round trips to start anew.
  void on_idle();
  void drop_controller();
  void before_sending(Time now) {
    if (!controller_) [[unlikely]]
      restart(now);
  }

  // Takes the place of the controller's own method, and may replace the controller.
  void on_round_trip(Duration network, Duration total, uint16_t peer_senders, Time now);

 private:
  void restart(Time now);

  static FixedWindow idle_;  // it has no state that changes
  std::unique_ptr<CongestionController> controller_;
  Time long_since_ = kNever;                     // every round trip since then has been long
  Duration least_round_trip_ = Duration::max();  // since the controller started
  uint32_t last_window_ = 0;
  Algorithm algorithm_;
  bool was_short_ = false;
};

}  // namespace weft::reliable
