#include "engine/msg/backpressure.hpp"

#include <algorithm>

namespace weft::engine {
namespace {

using wire::Throttle;

constexpr size_t kAllowancePerPeer = 16 * kKiB;

}  // namespace

Backpressure::Backpressure(Commons& commons)
    : commons_(commons),
      payload_limit_(commons.settings().unexpected_limit / 2),
      budget_(std::max(commons.settings().unexpected_limit, kLeastStopLimit),
              "senders are being held back: messages that came before their receives fill the "
              "limit on unexpected messages.") {}

void Backpressure::throttle(Peer& sender) noexcept {
  const bool stop = budget_.exceeded() && sender.flow().unexpected_bytes() > kAllowancePerPeer;
  const Throttle level = stop ? Throttle::kNoMessages : Throttle::kRtsOnly;
  if (level <= sender.throttle()) return;
  if (stop) budget_.start_holding_back(commons_.recently());
  if (!List<Peer, Throttled>::holds(sender)) throttled_.push_back(sender);
  sender.send_throttle(level);
}

void Backpressure::relax(Peer& sender) noexcept {
  const auto let_offer = [](Peer& peer) {
    if (peer.throttle() == Throttle::kNoMessages) peer.send_throttle(Throttle::kRtsOnly);
  };
  if (sender.flow().unexpected_bytes() <= kAllowancePerPeer / 2) let_offer(sender);
  if (budget_.holding_back() && budget_.used() <= budget_.limit() / 4 * 3) {
    budget_.stop_holding_back();
    for (Peer& peer : throttled_) let_offer(peer);
  }
  if (budget_.used() > payload_limit_ / 2) return;
  while (Peer* peer = throttled_.pop_front()) peer->send_throttle(Throttle::kAnything);
}

}  // namespace weft::engine
