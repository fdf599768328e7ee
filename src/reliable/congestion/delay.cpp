#include "reliable/congestion/delay.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/bytes.hpp"

namespace weft::reliable {
namespace {

// The target is this and 1/32 of the least round trip. Loss can lower it to a tenth of that.
constexpr double kTargetDelay = nanoseconds(200us);
constexpr double kMinTargetScale = 0.1;
constexpr double kBurstTimePerByte = 0.75;
constexpr double kRoundsToRecover = 256;

constexpr double kGain = 0.5;
constexpr double kBackOff = 0.7;
constexpr double kNearHalfway = 0.08;

// Loss beyond this is taken for congestion even with no queue in sight, as behind a policer.
constexpr double kHeavyLoss = 0.3;
constexpr double kLightLoss = 0.08;

// A competitor that has backed off twice holds half of what it did. If it never backs off, claiming
// ends after a few losses.
constexpr double kCompetitorBackoff = 0.85;
constexpr int kClaimBackoffs = 2;
constexpr int kClaimLosses = 6;

constexpr Duration kBasePeriod = 30s;
constexpr Duration kCompetitorMemory = 1s;
constexpr Duration kTimeToSuspectCompetitor = 50ms;
constexpr int kSendersPerTimeToSuspect = 4;
constexpr int kMostPauseDoublings = 4;

// Timers are no finer than this, so pacing lets this much go at once.
constexpr double kPacingSlack = nanoseconds(100us);

}  // namespace

DelayController::DelayController(Duration round_trip, Time now, size_t last_window)
    : window_(std::clamp(static_cast<double>(last_window), kFirstWindow, 4 * kFirstWindow)),
      base_(std::numeric_limits<double>::infinity()),
      period_base_(base_),
      network_(std::max(nanoseconds(round_trip), 1.0)),
      total_(network_),
      last_network_(base_),
      period_end_(now + kBasePeriod) {}

double DelayController::full_target() const {
  return kTargetDelay + (measured_ ? base_ / 32 : 0);
}

// A burst delays its own last packet, in the sender's kernel if nowhere else.
double DelayController::least_target() const {
  return kMinTargetScale * full_target() + kBurstTimePerByte * std::min(window_ / 3, 64.0 * kKiB);
}

double DelayController::target() const {
  return std::max(full_target() * target_scale_, least_target());
}

// The time over which a window is spread. A peer that is slow to get a core says nothing about the
// network, so a first window's worth may leave in the network's own round trip.
double DelayController::pacing_time() const {
  return std::min(total_, (network_ + kPacingSlack) * std::max(1.0, window_ / kFirstWindow));
}

// A burst that took longer than the target to drain would be taken for a queue.
size_t DelayController::burst() const {
  const double drains_in_time = measured_ ? window_ * target() / (2 * pacing_time()) : window_;
  return static_cast<size_t>(std::min(window_ / 3, std::max(drains_in_time, 2 * kPacket)));
}

void DelayController::on_sent(size_t bytes, size_t /*in_flight*/, Time now) {
  if (!measured_) return;
  const double allowed = static_cast<double>(window()) * (1.25 + ramp_gain_);
  next_send_ = std::max(next_send_, now - duration(kPacingSlack)) +
               duration(static_cast<double>(bytes) * pacing_time() / allowed);
}

void DelayController::on_round_trip(Duration network, Duration total, Time now) {
  const double sample = std::max(nanoseconds(network), 1.0);
  const double weight = measured_ ? 0.125 : 1;
  measured_ = true;
  track_base(sample, now);
  // One long sample may be a thread that lost its core while sending. Two are a queue.
  const double steady = std::max(std::min(sample, last_network_), base_);
  last_network_ = sample;
  delay_ = steady - base_;
  if (weight < 1) peak_delay_ = std::max(peak_delay_, delay_);
  network_ += (steady - network_) * weight;
  // total_ sets the pace, so it must fall fast after a start that found the peer asleep.
  const double change = std::max(nanoseconds(total), sample) - total_;
  total_ += change * (ramp_gain_ > 0 && change < -total_ / 2 ? 0.5 : weight);
  choose_mode(now);
  pause_if_due(now);
}

void DelayController::track_base(double network, Time now) {
  if (now >= period_end_) {
    base_ = period_base_;
    period_base_ = network;
    peak_delay_ = 0;
    period_end_ = now + kBasePeriod;
  }
  if (network < base_ - kTargetDelay / 16) steady_pauses_ = 0;
  period_base_ = std::min(period_base_, network);
  base_ = std::min(base_, network);
}

void DelayController::choose_mode(Time now) {
  if (mode_ == Mode::kYielding) return detect_competitor(now);
  least_since_loss_ = std::min(least_since_loss_, network_);
  const bool after_pause = now > resumed_ && now < resumed_ + duration(total_);
  // A least round trip that has just fallen was measured behind the competitor, and may still be.
  if (steady_pauses_ != 0 && (after_pause ? delay_ : network_ - base_) < full_target() / 2) {
    mode_ = Mode::kYielding;
    competing_window_ = window_;
    competitor_seen_ = now;
    target_scale_ = ramp_gain_ = 1;
    resize(std::min(window_, kFirstWindow / 2));
  } else if (mode_ == Mode::kClaiming) {
    watch_claim();
  }
}

void DelayController::detect_competitor(Time now) {
  // Senders that all yield keep the delay below this, however many they are.
  if (network_ - base_ < 2 * full_target()) {
    queue_high_since_ = kNever;
    window_near_target_ = window_;
    return;
  }
  if (window_ > std::max(window_near_target_ / 3, kSmallWindow)) return;  // the queue may be ours
  queue_high_since_ = std::min(queue_high_since_, now);
  const bool known_competitor = now - competitor_seen_ < kCompetitorMemory;
  // A crowd's latecomers lengthen the queue, until its pauses have shown them the least round trip.
  const Duration min_wait =
      known_competitor
          ? kTimeToSuspectCompetitor / 4
          : kTimeToSuspectCompetitor * std::max(peer_senders_ / kSendersPerTimeToSuspect, 1);
  if (now - queue_high_since_ < std::max(min_wait, duration(4 * network_))) return;
  queue_high_since_ = kNever;
  ramp_gain_ = 0;
  paused_ = now;
  mode_ = Mode::kClaiming;
  claim_ = {.round_trip = network_};
  resize(std::max({known_competitor ? competing_window_ / 2 : 0, window_, kSmallWindow}));
}

// We do not back off while claiming, so a queue that shrinks is the competitor's doing.
void DelayController::watch_claim() {
  // A window this small cannot be what has lengthened the queue.
  if (window_ < 8 * kSmallWindow) claim_.round_trip = std::max(claim_.round_trip, network_);
  if (network_ >= 2 * claim_.round_trip) mode_ = Mode::kCompeting;
  claim_.peak_round_trip = std::max(claim_.peak_round_trip, network_);
  if (claim_.overflowed && network_ < kCompetitorBackoff * claim_.peak_round_trip) {
    ++claim_.competitor_backoffs;
    claim_.peak_round_trip = 0;
    claim_.overflowed = false;
  }
}

void DelayController::pause_if_due(Time now) {
  const double usual_delay = network_ - base_;
  if (std::max(delay_, usual_delay) < 0.75 * full_target()) return;
  Duration interval = kCompetitorMemory;
  if (mode_ == Mode::kYielding) {
    // A sudden fall may be another sender's pause. Joining it empties the queue for both.
    const bool falling = delay_ < usual_delay - full_target() / 4;
    interval = duration(((falling ? 2 : 6) << steady_pauses_) * network_);
  }
  if (now - paused_ < interval) return;
  paused_ = now;
  rtt_probe_due_ = true;
  if (steady_pauses_ < kMostPauseDoublings) ++steady_pauses_;
  const double hidden_queue = std::min(base_, 4 * full_target());
  // A long queue has grown since it was measured, and a rest of it would pass for the competitor.
  const double queue = std::max(delay_, usual_delay) * (mode_ == Mode::kYielding ? 1 : 1.125);
  next_send_ = std::max(next_send_, now + duration(queue + hidden_queue));
  resumed_ = next_send_;
}

void DelayController::on_delivered(size_t bytes, size_t in_flight, Time /*sent*/, Time /*now*/) {
  const auto delivered = static_cast<double>(bytes);
  loss_rate_ -= loss_rate_ / 64;
  if (!measured_) return;
  // A window that is not used has not been shown to be safe.
  const bool may_grow = 4 * static_cast<double>(in_flight) >= window_;
  // What follows would change nothing, and its divisions are in the way of a small round trip.
  if (!may_grow && mode_ == Mode::kYielding && target_scale_ == 1 && ramp_gain_ != 0 &&
      delay_ <= kTargetDelay / 2)
    return;
  double growth = 0;
  switch (mode_) {
    case Mode::kYielding:
      growth = yielding_growth(delivered);
      break;
    case Mode::kClaiming:
      growth = delivered / (claim_.overflowed ? 8 : 4);
      break;
    case Mode::kCompeting:
      growth = kCompetingGrowth * delivered / window_;
      break;
  }
  if (growth < 0 || may_grow) resize(window_ + growth);
}

double DelayController::yielding_growth(double bytes) {
  const double rounds = std::min(bytes / window_, 1.0);
  // With a window below one packet, several round trips pass for each delivery.
  target_scale_ = std::min(target_scale_ + bytes / window_ / kRoundsToRecover, 1.0);
  const double goal = target();
  if (delay_ > goal / 2) {
    ramp_gain_ = bytes_since_queue_ = 0;
  } else if (ramp_gain_ == 0) {
    bytes_since_queue_ += bytes;
    if (bytes_since_queue_ > 4 * window_) ramp_gain_ = 0.25;
  }
  const double error = kGain * (goal - delay_) / std::max(total_, base_ + delay_);
  const double gain = std::clamp(ramp_gain_ > 0 ? std::max(error, ramp_gain_) : error, -0.5, 1.0);
  // The constant fades toward twice the target delay, so that many senders cannot exceed that.
  const double constant = kPacket * target_scale_ * std::clamp(2 - delay_ / goal, 0.0, 1.0);
  return rounds * (gain * window_ + std::min(constant, window_));
}

void DelayController::on_marked(size_t bytes, Time now) {
  if (now - backed_off_ > duration(network_)) {
    back_off(now);
    undo_window_ = 0;
  }
  // As in DCTCP, the window halves in a round trip in which everything is marked.
  if (mode_ == Mode::kYielding) resize(window_ - std::min(static_cast<double>(bytes), window_) / 2);
  ramp_gain_ = bytes_since_queue_ = 0;
}

void DelayController::on_lost(size_t bytes, Time sent, Time now) {
  // A batch that is lost whole is one event; a stretch that is large for the window counts more.
  const double weight = std::clamp(static_cast<double>(bytes) / window_ / 16, 1.0 / 64, 1.0 / 32);
  loss_rate_ += (1 - loss_rate_) * weight;
  // A queue that has been twice as long is not full, so a lone loss is not its doing.
  const bool lone = static_cast<double>(bytes) < 1.5 * kPacket && loss_rate_ < kLightLoss;
  if (mode_ == Mode::kYielding && lone && delay_ < peak_delay_ / 2) return;
  if (sent > backed_off_) back_off(now);
}

void DelayController::back_off(Time now) {
  backed_off_ = now;
  undo_window_ = window_;
  undo_target_scale_ = target_scale_;
  if (mode_ != Mode::kYielding) {
    if (mode_ == Mode::kClaiming && claim_.competitor_backoffs < kClaimBackoffs &&
        ++claim_.losses < kClaimLosses) {
      claim_.overflowed = true;
      return;
    }
    mode_ = Mode::kCompeting;
    if (is_competitors_turn()) return;
    window_at_loss_ = window_;
    resize(std::max(window_ * kBackOff, 2 * kPacket));
    return;
  }
  const bool heavy = loss_rate_ > kHeavyLoss;
  if (!heavy && delay_ < least_target()) return;
  target_scale_ =
      std::max(kBackOff * std::min(target_scale_, delay_ / full_target()), kMinTargetScale);
  ramp_gain_ = bytes_since_queue_ = 0;
  const double excess = std::max(delay_ - target(), 0.0) / std::max(total_, base_ + delay_);
  resize(window_ * (heavy ? 0.5 : std::max(1 - excess, kBackOff)));
}

// A full queue can drop one sender's packets time after time, because of when they come. If our
// last back-off made little room, and the competitor took half of that, this one is left to it.
bool DelayController::is_competitors_turn() {
  const double halfway = std::exchange(window_at_loss_, 0) * (1 + kBackOff) / 2;
  const double least = std::exchange(least_since_loss_, network_);
  return std::abs(window_ - halfway) < kNearHalfway * halfway &&
         least > kCompetitorBackoff * network_;
}

void DelayController::undo(Time /*now*/) {
  if (undo_window_ == 0) return;
  window_ = std::max(window_, undo_window_);
  target_scale_ = std::max(target_scale_, undo_target_scale_);
  loss_rate_ = undo_window_ = 0;
}

void DelayController::resize(double window) {
  window_ = std::clamp(window, kLeastWindow, kMostWindow);
}

}  // namespace weft::reliable
