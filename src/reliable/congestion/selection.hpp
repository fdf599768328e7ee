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
  CongestionController* operator->() const { return controller_.get(); }
  const CongestionController& operator*() const { return *controller_; }

  // Takes the place of the controller's own method, and may replace the controller.
  void on_round_trip(Duration network, Duration total, Time now);

 private:
  std::unique_ptr<CongestionController> controller_;
  Time long_since_ = kNever;  // every round trip since then has been long
  Algorithm algorithm_;
  bool was_short_ = false;
};

}  // namespace weft::reliable
