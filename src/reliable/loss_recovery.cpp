#include "reliable/loss_recovery.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::reliable {
namespace {

constexpr Duration kLongestSilenceWait = 250ms;
constexpr Duration kLongestFirstWait = 1s;

// Linux answers six packets with ICMP errors, and then one a second. Probing a closed port this
// slowly leaves an error for the probe that follows kRefusalTimeout.
constexpr Duration kRefusedWait = kRefusalTimeout / 3 + 5ms;

// A path is down after this many strikes, and no sooner than this after its oldest batch left.
constexpr int kStrikesToFail = 3;
constexpr Duration kTimeToFail = 5ms;

// When the path's oldest batch or its last probe left, whichever is later. It must have a batch.
Time waiting_since(const Path& path) {
  return std::max(path.batches[0].sent, path.probed_at);
}

// When the packet with this number was sent, if that is still known.
Time sent_time(const Path& path, uint32_t number) {
  if (number == path.probe_number && path.probed_at != Time{}) return path.probed_at;
  for (size_t i = 0; i < path.batches.size(); ++i) {
    const SentBatch& batch = path.batches[i];
    const auto offset = static_cast<int32_t>(number - batch.number);
    if (offset < 0) break;
    if (offset < batch.count) return batch.sent;
  }
  return kNever;
}

}  // namespace

LossRecovery::LossRecovery(LinkState& state, PacketIo& io, const NegotiatedParameters& negotiated,
                           uint64_t first_sequence, Time now)
    : state_(state),
      io_(io),
      connection_(negotiated.connection),
      paths_(negotiated, state.lanes, now),
      acknowledged_(first_sequence),
      last_data_(now),
      quiet_since_(now),
      last_progress_(now),
      peer_delay_(std::max(negotiated.peer_delay, state.peer_delay)) {}

void LossRecovery::on_sent(Path& path, const SentBatch& batch) {
  Route& route = paths_.route_of(path);
  route.congestion.before_sending(batch.sent);
  route.congestion->on_sent(batch.cost, route.in_flight, batch.sent);
  path.batches.push_back(batch);
  busy_paths_ |= uint64_t{1} << paths_.index_of(path);
  route.in_flight += batch.cost;
  in_flight_ += batch.cost;
  last_data_ = batch.sent;
  put_off_probe(batch.sent);
  state_.statistics.sent_datagrams += batch.count;
}

Run LossRecovery::next_lost(Time now) {
  for (; !lost_.empty(); lost_.pop_front()) {
    Run& run = lost_.front();
    // What arrives before its turn is not sent again, so no duplicate will tell of it.
    if (const size_t arrived = acknowledged_.present(run); arrived != 0) {
      run.begin += arrived;
      on_spurious_losses(arrived, now);
    }
    if (run.begin != run.end) return {run.begin, run.begin + acknowledged_.absent(run)};
  }
  return {};
}

void LossRecovery::on_ack(uint64_t base, const wire::Ack& ack, const RxInfo& rx) {
  const bool after_silence = silent_probes_ > kProbesOnSamePath;
  const bool after_search = searching();
  on_peer_load(ack.fixed.header.number);
  acknowledge_below(base, rx.now);
  for (size_t i = 0; i < ack.range_count; ++i) {
    const wire::AckRange range = ack.range(i);
    acknowledged_.insert({base + range.begin, base + range.end});
  }
  const Path* answered = nullptr;  // the path that was probed last, of those with a new PathAck
  for (size_t i = 0; i < ack.fixed.path_ack_count; ++i) {
    const wire::PathAck path_ack = ack.path_ack(i);
    Path* path = paths_.find(path_ack.path);
    if (path == nullptr) continue;
    paths_.route_of(*path).mtu.on_path_ack(path_ack, rx.now);
    if (!on_path_ack(path_ack, rx)) continue;
    if (answered == nullptr || path->probed_at > answered->probed_at) answered = path;
  }
  if (after_silence && answered != nullptr) {
    paths_.make_best(*answered);
    if (paths_.on_stream()) probe_soon(rx.now);
  }
  if (after_search && !searching()) send_path_probe(paths_.best(), ack.fixed.header.path, rx.now);
  on_duplicates(ack.fixed.duplicates, rx.now);
}

void LossRecovery::on_progress(Time now) {
  quiet_since_ = last_progress_ = now;
  silence_wait_ = 0s;
  silent_probes_ = 0;
  pinging_ = false;
  if (refusals_ == 0) return;
  refusals_ = 0;
  for (Route& route : paths_.routes()) route.refused = false;
}

bool LossRecovery::on_path_ack(const wire::PathAck& path_ack, const RxInfo& rx) {
  Path* path = paths_.find(path_ack.path);
  if (path == nullptr ||
      path_ack.number - path->first_unacked >= path->next_number - path->first_unacked)
    return false;
  path->first_unacked = path_ack.number + 1;
  on_progress(rx.now);
  if (!path->healthy() && paths_.may_have(path->id)) {
    path->strikes = 0;
    path->down = false;
    path->proven = true;
  }
  if (!paths_.best().healthy() || paths_.on_stream()) paths_.review_best(*path);

  Congestion& congestion = paths_.route_of(*path).congestion;
  const Time sent = sent_time(*path, path_ack.number);
  if (sent != kNever) {
    newest_answered_ = std::max(newest_answered_, sent);
    const Duration network = rx.arrived - sent - path_ack.delay * 1us;
    // A longer wait measures a stop of this process, not the network.
    constexpr Duration kLongestRoundTrip = 1s;
    if (path_ack.delay != wire::kUnknownDelay && network > 0s &&
        rx.now - sent < kLongestRoundTrip) {
      congestion.on_round_trip(network, rx.now - sent, peer_load_.senders, rx.now);
      paths_.on_round_trip(*path, network, rx.now);
    }
  }
  on_peer_delay(std::max<Duration>(path_ack.delay * 1us - kAckDelay, 0s));
  if (path_ack.marked != 0) congestion->on_marked(size_t{path_ack.marked} * datagram_size_, rx.now);
  return true;
}

// One stop of a peer must not slow the recovery of the next loss, so each sample is bounded. A
// delay that the link's other peers have too is believed at once: they are all short of cores.
void LossRecovery::on_peer_delay(Duration delay) {
  for (Duration* mean : {&peer_delay_, &state_.peer_delay}) {
    const Duration change = std::min<Duration>(delay, 4 * *mean + 2 * kAckDelay) - *mean;
    *mean += change / (*mean > 1ms && mean == &peer_delay_ && delay < *mean / 8 ? 2 : 8);
  }
  peer_delay_ = std::max(peer_delay_, std::min(delay, state_.peer_delay));
}

// A duplicate at the peer means that something we took for lost was only late.
void LossRecovery::on_duplicates(uint16_t count, Time now) {
  const auto fresh = static_cast<int16_t>(count - duplicates_);
  if (fresh <= 0) return;
  duplicates_ = count;
  on_spurious_losses(static_cast<size_t>(fresh), now);
}

void LossRecovery::on_spurious_losses(size_t count, Time now) {
  if (unconfirmed_losses_ == 0) return;  // the network duplicated them, or their path was down
  const Duration round_trip = paths_.best().round_trip.smoothed();
  // The duplicates of one round trip were all sent under the same wait.
  if (now - reorder_wait_grown_ >= round_trip) {
    reorder_wait_grown_ = now;
    reorder_wait_ = std::min(reorder_wait_ + round_trip / 4 + 5us, 4 * round_trip + 100us);
  }
  unconfirmed_losses_ -= static_cast<uint32_t>(std::min<size_t>(unconfirmed_losses_, count));
  if (unconfirmed_losses_ != 0) return;
  for (Route& route : paths_.routes()) route.congestion->undo(now);
}

void LossRecovery::process_acks(Time now) {
  for (uint64_t left = busy_paths_; left != 0; left &= left - 1) {
    process_acks(paths_.at(std::countr_zero(left)), now);
  }
  datagram_size_ = static_cast<uint16_t>(paths_.datagram_size());
}

void LossRecovery::process_acks(Path& path, Time now) {
  while (!path.batches.empty()) {
    const SentBatch batch = path.batches.front();
    if (const size_t arrived = acknowledged_.present(batch.run()); arrived != 0) {
      on_delivered(path, batch, retire(path, arrived), now);
    } else if (!path.acked_past(batch.number)) {
      break;
    } else if (now >= path_deadline(path)) {
      const size_t absent = acknowledged_.absent(batch.run());
      on_lost(path, std::min<size_t>(absent, path.first_unacked - batch.number), now);
    } else {
      return credit_behind_gap(path, now);
    }
  }
}

// While the oldest batch may be only late, those that have passed it must not hold the window.
void LossRecovery::credit_behind_gap(Path& path, Time now) {
  for (size_t i = 1; i < path.batches.size() && path.acked_past(path.batches[i].number); ++i) {
    SentBatch& batch = path.batches[i];
    if (batch.cost == 0 || acknowledged_.present(batch.run()) != batch.count) continue;
    const size_t cost = std::exchange(batch.cost, 0);
    paths_.route_of(path).in_flight -= cost;
    in_flight_ -= cost;
    on_delivered(path, batch, cost, now);
  }
}

// `cost` has just been taken out of flight.
void LossRecovery::on_delivered(Path& path, const SentBatch& batch, size_t cost, Time now) {
  if (cost == 0) return;
  Route& route = paths_.route_of(path);
  route.mtu.on_delivered(batch.stride);
  route.congestion->on_delivered(cost, route.in_flight + cost, batch.sent, now);
  delivered_bytes_ += cost;
  path.strikes = 0;
}

// Takes the first `count` datagrams of the path's oldest batch out of flight. Returns their cost.
size_t LossRecovery::retire(Path& path, size_t count) {
  SentBatch& batch = path.batches.front();
  size_t cost = batch.cost;
  if (count == batch.count) {
    path.batches.pop_front();
    if (path.batches.empty()) busy_paths_ &= ~(uint64_t{1} << paths_.index_of(path));
  } else {
    cost = count * batch.stride;
    batch.sequence += count;
    batch.number += static_cast<uint32_t>(count);
    batch.count -= static_cast<uint16_t>(count);
    batch.cost -= static_cast<uint32_t>(cost);
    // The remaining datagram may be the batch's short last one.
    if (batch.count == 1) {
      batch.stride = static_cast<uint16_t>(std::min<size_t>(batch.stride, batch.cost - kSendCost));
    }
  }
  paths_.route_of(path).in_flight -= cost;
  in_flight_ -= cost;
  return cost;
}

void LossRecovery::on_lost(Path& path, size_t count, Time now) {
  const SentBatch batch = path.batches.front();
  lost_.push_back({batch.sequence, batch.sequence + count});
  Route& route = paths_.route_of(path);
  route.mtu.on_lost(batch.stride, peer_is_swamped());
  route.congestion->on_lost(retire(path, count), batch.sent, now);
  // By now the peer would have reported the earlier losses as duplicates, had they been spurious.
  if (now - last_loss_ > 4 * answer_time()) {
    if (unconfirmed_losses_ != 0) reorder_wait_ -= reorder_wait_ / 8;
    unconfirmed_losses_ = 0;
  }
  last_loss_ = now;
  unconfirmed_losses_ += static_cast<uint32_t>(count);
}

void LossRecovery::lose_all(Path& path) {
  while (!path.batches.empty()) {
    const SentBatch& batch = path.batches.front();
    lost_.push_back(batch.run());
    retire(path, batch.count);
  }
}

void LossRecovery::fail(Path& path, Time now) {
  if (!path.down) ++state_.statistics.path_failures;
  path.down = true;
  lose_all(path);
  // The whole interface may be gone. Its idle lanes show that they work before they carry more.
  const bool suspect_route = paths_.routes().size() > 1 || paths_.stream_open();
  for (Path& other : paths_.all()) {
    if (suspect_route && wire::route_of(other.id) == wire::route_of(path.id) &&
        other.batches.empty() && !other.down) {
      other.down = true;
      probe(other, now);
    }
  }
  for (const Path& other : paths_.all()) paths_.review_best(other);
  if (paths_.stream_open()) paths_.review_best(*paths_.stream());
  probe_soon(now + answer_time());
}

void LossRecovery::on_stream_opened(bool as_best, Time now) {
  Path& stream = paths_.set_stream_open(true);
  lose_all(stream);
  if (as_best) {
    paths_.make_best(stream);
    probe_soon(now);
  }
  if (waiting()) probe(stream, now);
}

void LossRecovery::on_stream_closed(Time now) {
  lose_all(paths_.set_stream_open(false));
  if (paths_.on_stream()) probe_soon(now);
}

bool LossRecovery::on_refused(wire::PathId id, Time now) {
  if (paths_.on_stream() != (id == wire::PathId::kStream) || paths_.find(id) == nullptr)
    return false;
  if (paths_.on_stream()) {
    refusals_ = 1;
    pinging_ = true;
    quiet_since_ = now;
    silence_wait_ = kRefusedWait;
    return true;
  }
  paths_.add_lanes();
  Path* path = paths_.find(id);
  // One path may be filtered, so the others are probed too.
  if (!path->down && refusals_ < UINT8_MAX) ++refusals_;
  paths_.route_of(*path).refused = true;
  if (refusals_ != 0) {
    pinging_ = true;
    quiet_since_ = now;
    silence_wait_ = kRefusedWait;
  }
  if (paths_.all().size() == 1) return true;
  if (!path->down) fail(*path, now);
  const auto all = paths_.all();
  const auto untried = std::find_if(all.begin(), all.end(), [&](const Path& other) {
    return !other.down && (refusals_ < 2 || !paths_.route_of(other).refused);
  });
  if (untried == all.end()) return refusals_ != 0;
  if (refusals_ != 0) probe(*untried, now);
  return false;
}

Time LossRecovery::silence_deadline() const {
  if (!waiting()) return kNever;
  const Duration wait = std::max(silence_wait_, std::min(answer_time(), kLongestFirstWait));
  if (backoff() == Backoff() || refusals_ != 0) [[likely]]
    return quiet_since_ + wait;
  return quiet_since_ + std::max(wait, backoff().spread_wait(state_.peer_timeout, connection_));
}

// When the oldest batch counts as lost, if the peer has seen past it, or else as overtaken.
Time LossRecovery::path_deadline(const Path& path) const {
  const SentBatch& oldest = path.batches[0];
  if (path.acked_past(oldest.number)) {
    // On a long path, finding out that it reorders costs more than RFC 9002's wait does.
    const Duration round_trip = path.round_trip.smoothed();
    const Duration wait =
        std::max<Duration>(reorder_wait_, round_trip >= kLongRoundTrip ? round_trip / 8 : 0s);
    return wait < 1us ? oldest.sent : oldest.sent + round_trip + wait;
  }
  if (newest_answered_ <= waiting_since(path)) return kNever;
  const int doublings = std::clamp(path.strikes + 1 - kStrikesToFail, 0, 8);
  return std::max(oldest.sent, path.struck_at) + path.round_trip.bound() * (1 << doublings);
}

Time LossRecovery::deadline() const {
  Time earliest = silence_deadline();
  for (uint64_t left = busy_paths_; left != 0; left &= left - 1) {
    earliest = std::min(earliest, path_deadline(paths_.at(std::countr_zero(left))));
  }
  return earliest;
}

void LossRecovery::on_timer(Time now) {
  for (uint64_t left = busy_paths_; left != 0; left &= left - 1) {
    Path& path = paths_.at(std::countr_zero(left));
    if (path.batches.empty() || now < path_deadline(path)) continue;
    if (path.acked_past(path.batches.front().number)) {
      process_acks(path, now);
    } else {
      on_overtaken(path, now);
    }
  }
  if (now >= silence_deadline()) on_silence(now);
}

void LossRecovery::on_overtaken(Path& path, Time now) {
  if (path.strikes >= kStrikesToFail && now - path.batches.front().sent >= kTimeToFail) {
    fail(path, now);
    return;
  }
  if (path.strikes < UINT8_MAX) ++path.strikes;
  path.struck_at = now;
  probe(path, now);
}

// The best path comes first, since it is the likeliest to work.
Path& LossRecovery::choose_alternative(const Path& waiting) {
  const bool best_is_due = silent_probes_ == 1 && refusals_ == 0 && &paths_.best() != &waiting;
  return best_is_due ? paths_.best() : paths_.next_alternative(waiting);
}

void LossRecovery::on_silence(Time now) {
  Duration longest = state_.peer_timeout == 0s
                         ? kLongestSilenceWait
                         : std::min(kLongestSilenceWait, state_.peer_timeout / 16);
  if (peer_is_swamped()) longest *= 2;
  silence_wait_ =
      refusals_ != 0 ? kRefusedWait : std::min(2 * std::max(silence_wait_, answer_time()), longest);
  quiet_since_ = now;
  // Wraps to where it was two probes ago, which keeps the alternation of paths.
  silent_probes_ = silent_probes_ == UINT8_MAX ? UINT8_MAX - 1 : silent_probes_ + 1;

  size_t oldest = paths_.index_of(paths_.best());
  Time since = kNever;
  for (uint64_t left = busy_paths_; left != 0; left &= left - 1) {
    const size_t index = std::countr_zero(left);
    if (waiting_since(paths_.at(index)) >= since) continue;
    since = waiting_since(paths_.at(index));
    oldest = index;
  }
  // An answer on another path tells a dead path from an absent peer.
  const bool suspect = paths_.at(oldest).strikes != 0 || silent_probes_ > kProbesOnSamePath;
  const bool tries_another = refusals_ != 0 || (suspect && silent_probes_ % 2 == 1);
  if (tries_another) paths_.add_lanes();
  Path& path = tries_another ? choose_alternative(paths_.at(oldest)) : paths_.at(oldest);
  if (searching()) {
    send_path_probe(path, wire::PathId::kNone, now);
  } else {
    probe(path, now);
  }
}

bool LossRecovery::trim(bool lanes_too) {
  if (busy_paths_ != 0 || silent_probes_ != 0 || !lost_.empty()) return false;
  paths_.trim();
  if (lanes_too) {
    paths_.remove_lanes();
    proves_lanes_ = false;
  }
  acknowledged_.trim();
  lost_ = {};
  reorder_wait_ = 0s;
  return true;
}

}  // namespace weft::reliable
