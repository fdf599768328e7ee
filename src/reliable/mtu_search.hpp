// Finds the longest datagram that a route carries, without trusting ICMP to say so (RFC 8899).
//
// It starts from the safe size and sends padded probes, one at a time: first as long as the
// interfaces allow, then halving the interval. When datagrams keep vanishing it starts again: from
// the least size, if they were no longer than the safe one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

class MtuSearch {
 public:
  explicit MtuSearch(size_t ceiling);

  size_t size() const { return good_; }

  // The size of the probe to send now, or zero.
  size_t due(Time now) const { return good_ < ceiling_ && now >= next_probe_ ? candidate() : 0; }

  // With no answer by `retry`, the probe is due again.
  void on_probe_sent(wire::PathId path, uint32_t number, Time retry);
  void on_path_ack(const wire::PathAck& path_ack, Time now);

  void on_delivered(size_t datagram_size) {
    if (datagram_size >= smallest_lost_) losses_ = 0;
  }
  // A `swamped` receiver drops long datagrams and takes short ones, just as a low MTU would.
  void on_lost(size_t datagram_size, bool swamped = false);

 private:
  size_t candidate() const;

  Time next_probe_{};
  uint32_t probe_number_ = 0;
  uint16_t ceiling_;
  uint16_t good_ = wire::kSafeDatagram;
  uint16_t bad_;  // the least size that has failed, or one past the ceiling
  uint16_t smallest_lost_ = 0;
  wire::PathId probe_path_ = wire::PathId::kNone;
  uint8_t failures_ = 0;  // of the candidate
  uint8_t losses_ = 0;    // of long datagrams, with none as long delivered in between
};

}  // namespace weft::reliable
