#include "reliable/congestion/bbr.hpp"

#include <algorithm>
#include <utility>

namespace weft::reliable {
namespace {

struct Gains {
  double pacing;
  double window;
};

// By phase. These and the next constants are the draft's.
constexpr std::array<Gains, 7> kGains{
    {{2.77, 2}, {0.35, 2}, {0.9, 2}, {1, 2}, {1, 2}, {1.25, 2.25}, {1, 0.5}}};
constexpr double kPacingMargin = 0.99;
constexpr double kBeta = 0.7;
constexpr double kHeadroom = 0.15;
constexpr double kLossThreshold = 0.02;
constexpr double kLeastLosses = 6;
constexpr double kLeastPackets = 4;
constexpr double kGrowth = 1.25;
constexpr int kFlatRounds = 3;
constexpr uint32_t kAggregationRounds = 5;
constexpr uint32_t kUndoRounds = 8;
constexpr double kMostRoundsBetweenProbes = 63;
constexpr Duration kMinRoundTripLife = 10s;
constexpr Duration kProbeRttInterval = 5s;
constexpr Duration kProbeRttTime = 200ms;
constexpr double kBurstTime = nanoseconds(1ms);

// A whole round of round trips that are this much above the least is a queue, and not jitter.
constexpr double kQueueFactor = 1.25;

// Random loss is averaged over this many packets, and never taken to be above the second.
constexpr double kLossMemory = 300;
constexpr double kMostRandomLoss = 0.1;

}  // namespace

Bbr::Bbr(size_t window, Duration round_trip, Time now)
    : window_(std::max(static_cast<double>(window), kFirstWindow)),
      pacing_rate_(kGains[0].pacing * window_ / nanoseconds(round_trip)),
      min_round_trip_(nanoseconds(round_trip)),
      probe_round_trip_(min_round_trip_),
      smoothed_round_trip_(min_round_trip_),
      last_least_round_trip_(min_round_trip_),
      min_round_trip_at_(now),
      probe_round_trip_at_(now),
      burst_start_(now),
      random_(static_cast<uint32_t>(now.time_since_epoch().count())) {}

size_t Bbr::burst() const {
  return static_cast<size_t>(
      std::max(std::min(pacing_rate_ * kBurstTime, window_ / 4), 2 * kPacket));
}

double Bbr::wire_share() const {
  return std::min(min_round_trip_ / smoothed_round_trip_, 1.0);
}

double Bbr::max_bandwidth() const {
  return std::max(max_bandwidth_[0], max_bandwidth_[1]);
}

double Bbr::bandwidth() const {
  return std::min(max_bandwidth(), short_term_bandwidth_);
}

double Bbr::target_in_flight(double bandwidth, double gain) const {
  return std::max(gain * bandwidth * min_round_trip_, kLeastPackets * kPacket);
}

// Leaves room for other senders below the level at which the path was congested.
double Bbr::cruising_limit() const {
  return (1 - kHeadroom) * long_term_in_flight_;
}

double Bbr::probe_rtt_window() const {
  return target_in_flight(bandwidth(), kGains[static_cast<size_t>(Phase::kProbeRtt)].window);
}

bool Bbr::probing() const {
  return phase_ == Phase::kStartup || phase_ == Phase::kRefill || phase_ == Phase::kUp;
}

bool Bbr::has_queue() const {
  return std::min(round_.least_round_trip, last_least_round_trip_) > kQueueFactor * min_round_trip_;
}

void Bbr::on_sent(size_t bytes, size_t in_flight, Time now) {
  if (in_flight == 0) {
    burst_start_ = now;
    burst_delivered_ = 0;
  }
  rate_.on_sent(bytes, in_flight, now);
  next_send_ = std::max(next_send_, now - duration(kBurstTime)) +
               duration(static_cast<double>(bytes) / pacing_rate_);
}

void Bbr::on_app_limited(size_t in_flight) {
  if (static_cast<double>(in_flight) < window_) rate_.on_app_limited(in_flight);
}

void Bbr::on_round_trip(Duration /*network*/, Duration total, Time now) {
  const double sample = nanoseconds(total);
  smoothed_round_trip_ += (sample - smoothed_round_trip_) / 8;
  round_.least_round_trip = std::min(round_.least_round_trip, sample);
  const bool expired = now > probe_round_trip_at_ + kProbeRttInterval;
  if (sample < probe_round_trip_ || expired) {
    probe_round_trip_ = sample;
    probe_round_trip_at_ = now;
  }
  if (probe_round_trip_ < min_round_trip_ || now > min_round_trip_at_ + kMinRoundTripLife) {
    min_round_trip_ = probe_round_trip_;
    min_round_trip_at_ = probe_round_trip_at_;
  }
  // A sender that has had little in flight has just measured an empty queue.
  if (expired && last_in_flight_ > probe_rtt_window()) enter(Phase::kProbeRtt, now);
}

void Bbr::on_delivered(size_t bytes, size_t in_flight, Time sent, Time now) {
  const auto delivered = static_cast<double>(bytes);
  const bool window_full = static_cast<double>(in_flight + burst()) >= window_;
  round_.delivered += delivered;
  if (phase_ == Phase::kProbeRtt) rate_.on_app_limited(in_flight);
  const auto sample = rate_.on_delivered(bytes, sent, now, duration(min_round_trip_ / 2));
  if (sample) on_sample(*sample, now);
  track_aggregation(delivered, now);
  if (phase_ == Phase::kUp && window_full && window_ >= long_term_in_flight_) {
    long_term_in_flight_ += up_growth_ * delivered / window_;
    flat_rounds_ = 0;  // the bound holds the rate down, and not the path
  }
  advance_phase(static_cast<double>(in_flight - bytes), now);
  set_controls(delivered);
}

void Bbr::on_sample(const DeliveryRate::Sample& sample, Time now) {
  last_in_flight_ = sample.in_flight;
  if (sample.interval >= min_round_trip_) {
    const double rate = sample.bytes / sample.interval;
    round_.bandwidth = std::max(round_.bandwidth, rate);
    if (!sample.app_limited || rate > max_bandwidth())
      max_bandwidth_[0] = std::max(max_bandwidth_[0], rate);
  }
  round_.volume = std::max(round_.volume, sample.bytes);
  if (probing() && !has_queue())
    long_term_in_flight_ = std::max(long_term_in_flight_, sample.in_flight);
  if (sample.delivered_before >= round_end_) end_round(sample, now);
}

void Bbr::end_round(const DeliveryRate::Sample& sample, Time now) {
  round_end_ = rate_.delivered();
  ++rounds_in_phase_;
  ++rounds_since_probe_;
  if (++rounds_ % kAggregationRounds == 0) extra_acked_ = {0, extra_acked_[0]};
  up_growth_ = std::min(2 * up_growth_, kMostWindow);

  if (round_.congested && !probing()) {
    short_term_bandwidth_ = std::max(round_.bandwidth, kBeta * bandwidth());
    short_term_in_flight_ =
        std::max(round_.volume, kBeta * std::min(short_term_in_flight_, window_));
  }
  if ((!probing() || !filled_pipe_) && !has_queue()) {
    const double seen = round_.delivered + round_.lost;
    random_loss_ += (std::min(round_.lost / seen, kMostRandomLoss) - random_loss_) *
                    std::min(seen / kPacket / kLossMemory, 0.5);
  }
  if (!sample.app_limited) {
    if (round_.bandwidth >= kGrowth * plateau_) {
      plateau_ = round_.bandwidth;
      flat_rounds_ = 0;
    } else if (flat_rounds_ < kFlatRounds) {
      ++flat_rounds_;
    }
    // The samples of the last probe are all in, so the cycle before it is forgotten.
    if (rounds_since_probe_ == 1 && filled_pipe_ && max_bandwidth_[0] != 0)
      max_bandwidth_ = {0, max_bandwidth_[0]};
  }
  if (round_.least_round_trip != kUnbounded) last_least_round_trip_ = round_.least_round_trip;
  round_ = {};
  if (phase_ == Phase::kRefill) enter(Phase::kUp, now);
}

void Bbr::track_aggregation(double bytes, Time now) {
  double expected = bandwidth() * nanoseconds(now - burst_start_);
  if (burst_delivered_ <= expected) {
    burst_start_ = now;
    burst_delivered_ = expected = 0;
  }
  burst_delivered_ += bytes;
  extra_acked_[0] = std::max(extra_acked_[0], std::min(burst_delivered_ - expected, window_));
}

void Bbr::advance_phase(double in_flight, Time now) {
  const double pipe = target_in_flight(max_bandwidth(), 1);
  const bool drained = in_flight <= pipe + static_cast<double>(burst());
  switch (phase_) {
    case Phase::kStartup:
      if (flat_rounds_ == kFlatRounds) enter(Phase::kDrain, now);
      break;
    case Phase::kDrain:
      if (drained || rounds_in_phase_ > kFlatRounds) enter(Phase::kDown, now);
      break;
    case Phase::kDown:
    case Phase::kCruise:
      // Probing as often as Reno would fill the path keeps a fair share beside it.
      if (now >= phase_end_ ||
          rounds_since_probe_ >= std::min(pipe / kPacket, kMostRoundsBetweenProbes)) {
        enter(Phase::kRefill, now);
      } else if (drained && in_flight <= cruising_limit()) {
        phase_ = Phase::kCruise;
      }
      break;
    case Phase::kRefill:
      break;
    case Phase::kUp:
      if (flat_rounds_ == kFlatRounds) enter(Phase::kDown, now);
      break;
    case Phase::kProbeRtt:
      if (phase_end_ == kNever && in_flight <= probe_rtt_window()) {
        phase_end_ = now + kProbeRttTime;
        rounds_in_phase_ = 0;
      } else if (now >= phase_end_ && rounds_in_phase_ != 0) {
        probe_round_trip_at_ = now;
        short_term_bandwidth_ = short_term_in_flight_ = kUnbounded;
        window_ = target_in_flight(bandwidth(), 2);
        enter(filled_pipe_ ? Phase::kDown : Phase::kStartup, now);
      }
      break;
  }
}

void Bbr::enter(Phase phase, Time now) {
  if (probing()) probe_ended_ = now;
  phase_ = phase;
  phase_end_ = kNever;
  rounds_in_phase_ = flat_rounds_ = 0;
  round_end_ = rate_.delivered();
  if (phase == Phase::kDrain) {
    filled_pipe_ = true;
    startup_ended_ = rounds_;
  } else if (phase == Phase::kDown) {
    // A random wait keeps senders from probing in step.
    phase_end_ = now + 2s + random_() % 1000 * 1ms;
    rounds_since_probe_ = 0;
  } else if (phase == Phase::kRefill) {
    short_term_bandwidth_ = short_term_in_flight_ = kUnbounded;
  } else if (phase == Phase::kUp) {
    plateau_ = max_bandwidth();
    up_growth_ = kPacket;
  }
}

void Bbr::on_lost(size_t bytes, Time sent, Time now) {
  if (sent <= backed_off_) return;  // it left at a rate that has been given up already
  round_.lost += static_cast<double>(bytes);
  const double share = round_.lost / std::max(last_in_flight_, round_.lost + round_.delivered);
  const bool many = round_.lost >= kLeastLosses * kPacket;
  if (phase_ == Phase::kStartup && !many) return;
  const bool probed = probing() || sent <= probe_ended_;
  const bool unusual =
      many && share > kLossThreshold + (filled_pipe_ ? 2 * random_loss_ : kMostRandomLoss);
  const double tolerated = std::max(probed ? kLossThreshold : 0, random_loss_);
  if (unusual || (has_queue() && share > tolerated)) on_congestion(probed, now);
}

void Bbr::on_marked(size_t /*bytes*/, Time now) {
  on_congestion(probing(), now);
}

// Congestion from a probe shows the path's limit. Otherwise the end of the round backs off.
void Bbr::on_congestion(bool probed, Time now) {
  if (max_bandwidth() == 0) return;
  if (!probed) {
    round_.congested = true;
    return;
  }
  backed_off_ = now;
  undo_in_flight_ = long_term_in_flight_;
  undo_to_startup_ = phase_ == Phase::kStartup;
  const double pipe = target_in_flight(max_bandwidth(), 1);
  long_term_in_flight_ = std::max(last_in_flight_, kBeta * pipe);
  if (probing()) enter(undo_to_startup_ ? Phase::kDrain : Phase::kDown, now);
}

void Bbr::undo(Time now) {
  if (std::exchange(undo_to_startup_, false) && rounds_ < startup_ended_ + kUndoRounds) {
    filled_pipe_ = false;
    enter(Phase::kStartup, now);
  }
  round_.congested = false;
  short_term_bandwidth_ = short_term_in_flight_ = kUnbounded;
  long_term_in_flight_ = std::max(long_term_in_flight_, undo_in_flight_);
}

void Bbr::set_controls(double delivered) {
  const Gains gains = kGains[static_cast<size_t>(phase_)];
  const double rate = gains.pacing * kPacingMargin * bandwidth() / (1 - random_loss_);
  if (filled_pipe_ || rate > pacing_rate_) pacing_rate_ = rate;

  const double target = target_in_flight(bandwidth(), gains.window) +
                        std::max(extra_acked_[0], extra_acked_[1]) + static_cast<double>(burst());
  if (filled_pipe_) {
    window_ = std::min(window_ + delivered, target);
  } else if (window_ < target) {
    window_ += delivered;
  }
  const bool resting = phase_ == Phase::kCruise || phase_ == Phase::kProbeRtt;
  window_ =
      std::min({window_, resting ? cruising_limit() : long_term_in_flight_, short_term_in_flight_,
                phase_ == Phase::kProbeRtt ? probe_rtt_window() : kMostWindow});
  window_ = std::max(window_, kLeastPackets * kPacket);
}

}  // namespace weft::reliable
