// How much one route may have in flight, and how fast it may go out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::reliable {

class CongestionController {
 public:
  CongestionController() = default;
  CongestionController(const CongestionController&) = delete;
  CongestionController& operator=(const CongestionController&) = delete;
  virtual ~CongestionController() = default;

  virtual size_t window() const = 0;

  // How much may leave back to back.
  virtual size_t burst() const = 0;

  Time next_send_time() const { return next_send_; }

  // The share of the bytes in flight that is on the wire, not waiting in a queue or a host.
  virtual double wire_share() const { return 0; }

  // Whether a short packet should be sent now, to measure an empty queue. True only once.
  virtual bool take_rtt_probe_due() { return false; }

  // `in_flight` does not include these bytes yet.
  virtual void on_sent(size_t /*bytes*/, size_t /*in_flight*/, Time /*now*/) {}

  // The sender has run out of data.
  virtual void on_app_limited(size_t /*in_flight*/) {}

  // `total` includes the time spent in both hosts, and `network` does not.
  virtual void on_round_trip(Duration /*network*/, Duration /*total*/, Time /*now*/) {}

  // `in_flight` still includes these bytes.
  virtual void on_delivered(size_t /*bytes*/, size_t /*in_flight*/, Time /*sent*/, Time /*now*/) {}
  virtual void on_marked(size_t /*bytes*/, Time /*now*/) {}
  virtual void on_lost(size_t /*bytes*/, Time /*sent*/, Time /*now*/) {}

  // Undoes the last back-off, whose losses turned out to be spurious.
  virtual void undo(Time /*now*/) {}

  // How many senders the peer has lately had, this one included.
  virtual void on_peer_senders(uint16_t /*count*/) {}

  virtual void on_idle() {}

 protected:
  static constexpr double kPacket = 1500;  // the unit of growth, whatever the MTU
  static constexpr double kFirstWindow = 32 * kKiB;
  static constexpr double kMostWindow = 256 * kMiB;

  Time next_send_{};
};

// For a route that controls congestion by itself, as TCP does. The window only bounds memory.
class FixedWindow final : public CongestionController {
 public:
  constexpr explicit FixedWindow(size_t window) : window_(window) {}
  size_t window() const override { return window_; }
  size_t burst() const override { return window_; }

 private:
  size_t window_;
};

// Controllers compute with times as nanoseconds in a double.
constexpr double nanoseconds(Duration duration) {
  return static_cast<double>(duration.count());
}
constexpr Duration duration(double nanoseconds) {
  return Duration(static_cast<Duration::rep>(nanoseconds));
}

}  // namespace weft::reliable
