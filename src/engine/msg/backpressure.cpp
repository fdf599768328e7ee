#include "engine/msg/backpressure.hpp"

#include <algorithm>

namespace weft::engine {
namespace {

using wire::Throttle;

constexpr size_t kAllowancePerPeer = 16 * kKiB;

}  // namespace

Backpressure::Backpressure(WorkerState& shared)
    : shared_(shared),
      payload_limit_(shared.settings().unexpected_limit / 2),
      budget_(std::max(shared.settings().unexpected_limit, kLeastStopLimit),
              "senders are being held back: messages that came before their receives fill the "
              "limit on unexpected messages.") {}

void Backpressure::throttle(Peer& sender) noexcept {
  const bool stop = budget_.exceeded() && shared_.settings().stops_senders &&
                    sender.flow().unexpected_bytes() > kAllowancePerPeer;
  const Throttle level = stop ? Throttle::kNoMessages : Throttle::kRtsOnly;
  if (level <= sender.throttle()) return;
  if (stop) budget_.start_throttling(shared_.recently());
  if (!List<Peer, Throttled>::holds(sender)) throttled_.push_back(sender);
  sender.send_throttle(level);
}

void Backpressure::relax(Peer& sender) noexcept {
  const auto allow_rts = [](Peer& peer) {
    if (peer.throttle() == Throttle::kNoMessages) peer.send_throttle(Throttle::kRtsOnly);
  };
  if (sender.flow().unexpected_bytes() <= kAllowancePerPeer / 2) allow_rts(sender);
  if (budget_.throttling() && budget_.used() <= budget_.limit() / 4 * 3) {
    budget_.stop_throttling();
    for (Peer& peer : throttled_) allow_rts(peer);
  }
  if (budget_.used() > payload_limit_ / 2) return;
  while (Peer* peer = throttled_.pop_front()) peer->send_throttle(Throttle::kAnything);
}

}  // namespace weft::engine
