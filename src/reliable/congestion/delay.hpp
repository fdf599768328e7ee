// Congestion control for short paths. Like Swift (Kumar et al., SIGCOMM 2020), it holds the queue
// at a target delay.
//
// The signal is queueing delay: the network's share of a round trip, less the least that has been
// seen. Time that a packet spent waiting in either host is not part of it.
//
//   yielding   The window moves in proportion to how far the delay is from a target, plus a
//              constant that evens out the shares. Loss and ECN marks lower the target for a while,
//              so they shrink the window only where there is a queue, and random loss costs little.
//   claiming   The queue stayed long although we had backed off: a sender that heeds only loss is
//              filling it. The window grows fast until half the queue is ours.
//   competing  The window behaves as that sender's does, until the queue is seen to be short.
//
// While there is a queue, sending pauses now and then until our part of it has drained. That shows
// whether the competing sender is still there, and corrects a least round trip that was measured
// behind others' packets. A window below one datagram is kept by pacing alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "reliable/congestion/controller.hpp"

namespace weft::reliable {

class DelayController final : public CongestionController {
 public:
  enum class Mode : uint8_t { kYielding, kClaiming, kCompeting };

  // After an idle time, it starts from a part of the window that it had.
  DelayController(Duration round_trip, Time now, size_t last_window = 0);

  Mode mode() const { return mode_; }
  size_t window() const override { return static_cast<size_t>(window_); }
  size_t burst() const override;
  double wire_share() const override { return base_ < total_ ? base_ / total_ : 1; }
  bool take_rtt_probe_due() override { return std::exchange(rtt_probe_due_, false); }
  void on_sent(size_t bytes, size_t in_flight, Time now) override;
  void on_round_trip(Duration network, Duration total, Time now) override;
  void on_delivered(size_t bytes, size_t in_flight, Time sent, Time now) override;
  void on_marked(size_t bytes, Time now) override;
  void on_lost(size_t bytes, Time sent, Time now) override;
  void undo(Time now) override;
  void on_peer_senders(uint16_t count) override { peer_senders_ = count; }

 private:
  static constexpr double kLeastWindow = kPacket / 8;
  static constexpr double kSmallWindow = 4 * kPacket;

  // With kBackOff, this much a round trip matches CUBIC on a short path (RFC 9438).
  static constexpr double kCompetingGrowth = 0.53 * kPacket;

  struct Claim {
    double round_trip;  // when claiming began
    double peak_round_trip;
    uint8_t losses;
    uint8_t competitor_backoffs;
    bool overflowed;  // a loss since the competitor last backed off
  };

  double full_target() const;
  double least_target() const;
  double target() const;
  double pacing_time() const;
  double yielding_growth(double bytes);
  void track_base(double network, Time now);
  void choose_mode(Time now);
  void detect_competitor(Time now);
  void watch_claim();
  void pause_if_due(Time now);
  void back_off(Time now);
  bool is_competitors_turn();
  void resize(double window);

  // Times are in nanoseconds, and sizes in bytes.
  double window_;
  double base_;         // the least network round trip of this period and the last
  double period_base_;  // of this period
  double network_;      // smoothed
  double total_;        // smoothed
  double last_network_;
  double delay_ = 0;
  double peak_delay_ = 0;          // of this period
  double target_scale_ = 1;        // lowered by loss and ECN marks
  double ramp_gain_ = 1;           // the least growth per round trip, while no queue is in sight
  double bytes_since_queue_ = 0;   // delivered
  double loss_rate_ = 0;           // smoothed
  double competing_window_ = 0;    // the window when competing last ended
  double window_near_target_ = 0;  // when the delay was last near the target
  double window_at_loss_ = 0;      // while competing; 0 if the last loss was let pass
  double least_since_loss_ = 0;    // of network_
  double undo_window_ = 0;
  double undo_target_scale_ = 0;
  Claim claim_{};
  Time backed_off_{};
  Time period_end_;
  Time queue_high_since_ = kNever;
  Time competitor_seen_{};
  Time paused_{};
  Time resumed_{};
  uint16_t peer_senders_ = 1;
  Mode mode_ = Mode::kYielding;
  uint8_t steady_pauses_ = 0;  // since the least round trip last fell
  bool rtt_probe_due_ = true;
  bool measured_ = false;
};

}  // namespace weft::reliable
