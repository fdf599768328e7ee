// BBR version 3 (draft-ietf-ccwg-bbr), for long paths. It paces at the bandwidth that it has
// measured, and bounds what is in flight by that times the least round trip.
//
//   startup -> drain -> down -> cruise -> refill -> up -> down ...     and every 5 s, probe RTT
//
// It departs from the draft in one way. A loss counts as congestion only if there is a queue, or if
// far more is lost than usual on this path. Otherwise it is taken for random, and made up for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>

#include "reliable/congestion/controller.hpp"
#include "reliable/congestion/delivery_rate.hpp"

namespace weft::reliable {

class Bbr final : public CongestionController {
 public:
  Bbr(size_t window, Duration round_trip, Time now);

  size_t window() const override { return static_cast<size_t>(window_); }
  size_t burst() const override;
  double wire_share() const override;
  void on_sent(size_t bytes, size_t in_flight, Time now) override;
  void on_app_limited(size_t in_flight) override;
  void on_round_trip(Duration network, Duration total, Time now) override;
  void on_delivered(size_t bytes, size_t in_flight, Time sent, Time now) override;
  void on_marked(size_t bytes, Time now) override;
  void on_lost(size_t bytes, Time sent, Time now) override;
  void undo(Time now) override;
  void on_idle() override { rate_.trim(); }

 private:
  enum class Phase : uint8_t { kStartup, kDrain, kDown, kCruise, kRefill, kUp, kProbeRtt };
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  // What has been seen since a round trip began.
  struct Round {
    double delivered = 0;
    double lost = 0;
    double bandwidth = 0;  // the highest sample
    double volume = 0;     // the most that one sample covers
    double least_round_trip = kUnbounded;
    bool congested = false;
  };

  double bandwidth() const;
  double max_bandwidth() const;
  double target_in_flight(double bandwidth, double gain) const;
  double cruising_limit() const;
  double probe_rtt_window() const;
  bool probing() const;
  bool has_queue() const;

  void enter(Phase phase, Time now);
  void on_sample(const DeliveryRate::Sample& sample, Time now);
  void end_round(const DeliveryRate::Sample& sample, Time now);
  void track_aggregation(double bytes, Time now);
  void advance_phase(double in_flight, Time now);
  void on_congestion(bool probed, Time now);
  void set_controls(double delivered);

  // Times are in nanoseconds, sizes in bytes, and rates in bytes a nanosecond.
  DeliveryRate rate_;
  double window_;
  double pacing_rate_;
  std::array<double, 2> max_bandwidth_{};  // of this cycle of probing, and the last
  double short_term_bandwidth_ = kUnbounded;
  double short_term_in_flight_ = kUnbounded;
  double long_term_in_flight_ = kUnbounded;
  double undo_in_flight_ = 0;
  double last_in_flight_ = 0;  // when the batch that was last acknowledged left
  double up_growth_ = 0;       // of the long-term bound, in this round trip

  double min_round_trip_;
  double probe_round_trip_;  // the least since `probe_round_trip_at_`
  double smoothed_round_trip_;
  double last_least_round_trip_;  // of the round before
  Time min_round_trip_at_;
  Time probe_round_trip_at_;

  std::array<double, 2> extra_acked_{};  // beyond what the bandwidth explains
  double burst_delivered_ = 0;
  Time burst_start_;

  Round round_;
  uint64_t round_end_ = 0;  // a round ends when what was sent after this much is delivered
  double random_loss_ = 0;  // the share that is lost while there is no queue
  double plateau_ = 0;      // the bandwidth when it last grew

  Time backed_off_{};
  Time probe_ended_{};
  Time phase_end_ = kNever;  // of cruising, or of probing the round trip
  std::minstd_rand random_;
  uint32_t rounds_ = 0;
  uint32_t startup_ended_ = 0;  // in this round
  uint32_t rounds_in_phase_ = 0;
  uint32_t rounds_since_probe_ = 0;
  uint8_t flat_rounds_ = 0;
  Phase phase_ = Phase::kStartup;
  bool filled_pipe_ = false;
  bool undo_to_startup_ = false;
};

}  // namespace weft::reliable
