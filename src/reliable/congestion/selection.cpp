#include "reliable/congestion/selection.hpp"

#include <algorithm>

#include "reliable/congestion/bbr.hpp"
#include "reliable/congestion/delay.hpp"

namespace weft::reliable {
namespace {

// A short path looks long behind a queue. The delay controller empties its own queue within the
// first of these times. A path that has been short has most likely not changed, but met a rival.
constexpr Duration kToProveLong = 15ms;
constexpr Duration kToProveChanged = 10s;
constexpr Duration kQueuePerSender = 200us;
constexpr uint16_t kLargestCrowd = 64;  // a server's thousand clients may share no queue at all

// Senders that start in turn each take the others' queue for the path, and add to it. Their pauses
// take longer to empty it the more they are.
Duration time_to_prove_long(Duration round_trip, int senders) {
  return kToProveLong * (round_trip < senders * kQueuePerSender ? senders : 1);
}

}  // namespace

constinit FixedWindow Congestion::idle_(32 * kKiB);

Congestion::Congestion(Duration round_trip, Time now)
    : controller_(std::make_unique<DelayController>(round_trip, now)),
      algorithm_(Algorithm::kDelay) {}

Congestion::Congestion(size_t fixed_window)
    : controller_(std::make_unique<FixedWindow>(fixed_window)), algorithm_(Algorithm::kFixed) {}

void Congestion::on_idle() {
  if (!controller_) return;
  controller_->on_idle();
  if (algorithm_ == Algorithm::kDelay) drop_controller();
}

void Congestion::drop_controller() {
  if (!controller_ || algorithm_ == Algorithm::kFixed || least_round_trip_ == Duration::max())
    return;
  last_window_ = static_cast<uint32_t>(controller_->window());
  controller_.reset();
}

// The first packets may meet another sender's queue, so the least round trip is carried over.
void Congestion::restart(Time now) {
  if (algorithm_ == Algorithm::kBbr) {
    // Startup paces at nearly three times its window, so this begins below the last rate.
    controller_ = std::make_unique<Bbr>(last_window_ / 8, least_round_trip_, now);
  } else {
    controller_ = std::make_unique<DelayController>(least_round_trip_, now, last_window_);
  }
  controller_->on_round_trip(least_round_trip_, least_round_trip_, now);
  least_round_trip_ = Duration::max();
}

void Congestion::on_round_trip(Duration network, Duration total, uint16_t peer_senders, Time now) {
  const uint16_t senders = std::min(peer_senders, kLargestCrowd);
  least_round_trip_ = std::min(least_round_trip_, network);
  if (network < kLongRoundTrip) {
    if (algorithm_ == Algorithm::kBbr) *this = Congestion(total, now);
    long_since_ = kNever;
    was_short_ = true;
  } else if (algorithm_ == Algorithm::kDelay) {
    long_since_ = std::min(long_since_, now);
    if (now - long_since_ >=
        (was_short_ ? kToProveChanged : time_to_prove_long(least_round_trip_, senders))) {
      controller_ = std::make_unique<Bbr>((*this)->window(), total, now);
      algorithm_ = Algorithm::kBbr;
    }
  }
  (*this)->on_peer_senders(senders);
  (*this)->on_round_trip(network, total, now);
}

}  // namespace weft::reliable
