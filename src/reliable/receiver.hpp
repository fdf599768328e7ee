// The receiving half of a connection: what has arrived, and when to say so.
//
// The receiver keeps no frames. A datagram that would make more gaps than one acknowledgement can
// list is dropped as if lost, so every acknowledgement is complete and the memory is bounded.
//
// An acknowledgement is owed from an arrival until one leaves, alone or piggybacked. It is due at
// once after a probe, urgent data, an ECN mark, a duplicate or a gap in a path's numbers. Otherwise
// it is due kAckDelay after the last arrival, and not much later than the first. Where packets are
// reordered, nearly each one changes a gap. So while many gaps are open, or packets wait long in
// the socket, ordinary data is acknowledged less often.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "reliable/link_state.hpp"
#include "reliable/sequence_set.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

class Receiver {
 public:
  Receiver(LinkState& state, uint64_t first_sequence)
      : state_(state), arrived_(first_sequence), told_(state.overload.backoff()) {}

  uint32_t acknowledged() const { return static_cast<uint32_t>(arrived_.floor()); }

  // Whether an honest peer could have sent this sequence.
  bool plausible(uint32_t sequence) const {
    return wire::widen(sequence, arrived_.floor()) < arrived_.floor() + wire::kSequenceWindow;
  }
  bool has(uint32_t sequence) const {
    return arrived_.contains(wire::widen(sequence, arrived_.floor()));
  }

  void on_packet(const wire::PacketHeader& header, const RxInfo& rx) {
    if (latest_ == nullptr || latest_->path != header.path) select(header);
    if (header.number - latest_->number == 1 && header.type == wire::PacketType::kData &&
        !rx.marked) [[likely]] {
      latest_->number = header.number;
      latest_->at = rx.arrived;
    } else {
      on_packet_slow(header, rx);
    }
    latest_->repeats = kRepeats;
    route_ = rx.route;
    ack_limit_ = std::min(ack_limit_, rx.now + kLongestAckDelay);
    ack_wanted_ = rx.now + kAckDelay;
  }

  // Records a plausible sequence. True if its frames are to be delivered.
  bool admit(uint32_t sequence) {
    const uint64_t floor = arrived_.floor();
    if (sequence != static_cast<uint32_t>(floor) || !arrived_.runs().empty()) [[unlikely]] {
      return admit_out_of_order(wire::widen(sequence, floor));
    }
    arrived_.insert({floor, floor + 1});
    return true;
  }

  // Something else has arrived, whose answer could carry the acknowledgement.
  void put_off_ack(Time now) {
    if (ack_wanted_ != kNever) ack_wanted_ = now + kAckDelay;
  }

  Time ack_due() const { return std::max(std::min(ack_wanted_, ack_limit_), ack_held_until_); }
  Time ack_limit() const { return ack_limit_; }  // however often it is put off

  // Our path that matches the one which the last packet came by.
  wire::PathId arrival_path() const;

  // Where a search has shown that the usual path does not work: the one that does. Otherwise kNone.
  wire::PathId found_path() const { return found_path_; }

  // An answer is about to leave on every path, and not only on the usual one.
  void start_path_search(wire::PathId usual) { searched_from_ = usual; }
  void on_answer_heard(wire::PathId path);

  // Call on_piggybacked once the header is sent.
  void piggyback(wire::DataHeader& header, Time now) const;
  void on_piggybacked();

  // Returns the length. In less than kSafeDatagram bytes it may leave out the last ranges, which
  // the peer then sends again.
  size_t write_ack(uint64_t connection, wire::PathId path, Bytes into, Time now);

  void trim();

 private:
  static constexpr Duration kLongestAckDelay = 250us;
  static constexpr uint8_t kRepeats = 2;  // a PathAck survives the loss of one acknowledgement

  // The highest number seen on a path.
  struct Arrival {
    Time at;
    uint32_t number;
    uint32_t padded;
    wire::PathId path;
    uint8_t marked;
    uint8_t repeats;
  };

  void select(const wire::PacketHeader& header);
  void on_packet_slow(const wire::PacketHeader& header, const RxInfo& rx);
  bool admit_out_of_order(uint64_t sequence);
  bool can_piggyback() const { return latest_ != nullptr && arrived_.runs().empty(); }

  LinkState& state_;
  SequenceSet arrived_;
  std::vector<Arrival> arrivals_;
  Arrival* latest_ = nullptr;
  Time ack_wanted_ = kNever;
  Time ack_limit_ = kNever;
  Time ack_held_until_{};
  CreditShare::Period last_active_ = 0;
  uint16_t duplicates_ = 0;
  uint8_t route_ = 0;
  uint8_t packets_since_ack_ = 0;                     // among gaps
  wire::PathId searched_from_ = wire::PathId::kNone;  // until the peer says which answer came
  wire::PathId found_path_ = wire::PathId::kNone;
  Backoff told_;                 // to the peer, which a piggybacked acknowledgement has no room for
  bool needs_full_ack_ = false;  // a piggybacked one would leave something out
};

}  // namespace weft::reliable
