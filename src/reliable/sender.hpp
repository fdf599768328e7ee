// The sending half of a connection: when a batch may leave, and on which path.
//
// A sequence is in exactly one state: in the open batch, in flight on one path, lost and waiting to
// be sent again, or acknowledged. A batch opens only when the window, the credit and pacing have
// room for all of it and nothing lost is waiting, so nothing else queues here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "reliable/link_state.hpp"
#include "reliable/loss_recovery.hpp"
#include "reliable/receiver.hpp"
#include "reliable/send_buffer.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

class Sender {
 public:
  Sender(LinkState& state, PacketIo& io, Receiver& receiver, const NegotiatedParameters& negotiated,
         uint64_t first_sequence, Time now);

  Bytes reserve(size_t least, size_t most) { return buffer_.reserve(least, most); }
  void commit(size_t size) { buffer_.commit(size); }

  // Opens a batch, for frames of `least` bytes or more, if there is room. After `block`, unblocked
  // opens one as soon as there is.
  bool open(Time now, size_t least);
  void block() { blocked_ = true; }
  bool is_open() const { return buffer_.is_open(); }
  size_t open_bytes() const { return buffer_.open_bytes(); }
  bool unblocked(Time now);

  // `more` says that the batch is full and another follows.
  void flush(Time now, bool more);

  // While this is set, a lone short datagram takes the stream.
  void keep_to_stream(bool keeps) { keeps_to_stream_ = keeps; }

  void resend(Time now);
  bool has_lost() const { return recovery_.has_lost(); }

  // These return false if the peer acknowledges what was never sent.
  bool on_ack(const wire::Ack& ack, const RxInfo& rx);
  bool on_piggybacked_ack(const wire::DataHeader& header, const RxInfo& rx) {
    const bool news = header.acked_path != wire::PathId::kNone ||
                      header.acknowledged != static_cast<uint32_t>(first_unacknowledged());
    return !news || read_piggybacked_ack(header, rx);
  }
  void on_final_ack(uint32_t acknowledged, Time now);

  Time deadline() const;
  bool drained() const { return buffer_.empty(); }
  uint64_t first_unacknowledged() const { return recovery_.acknowledged().floor(); }
  bool has_unacknowledged() const { return first_unacknowledged() != buffer_.next_sequence(); }
  uint64_t retransmitted_bytes() const { return retransmitted_bytes_; }
  LossRecovery& recovery() { return recovery_; }
  const LossRecovery& recovery() const { return recovery_; }

  void for_each_unacknowledged(const std::function<void(ConstBytes)>& visit) const {
    buffer_.for_each_frame(recovery_.acknowledged(), visit);
  }

  void trim(bool lanes_too);

 private:
  static constexpr size_t kNoRoute = Paths::kStreamRoute + 1;

  Paths& paths() { return recovery_.paths(); }
  const Paths& paths() const { return recovery_.paths(); }
  bool fits_window() const;
  size_t datagram_size(size_t route) const;
  size_t burst(size_t route) const;
  bool has_room(size_t route) const;
  bool ready(size_t route, Time now) const;
  size_t choose_route(Time now) const;
  Time paced_until() const;
  Path& choose_path(size_t route, Time now);
  Path& choose_lone_path(Time now);
  bool send(Path& path, const DatagramSpan& datagrams, bool urgent, Time now);
  void send_fragments(Path& path, const DatagramSpan& datagram, Time now);
  bool read_piggybacked_ack(const wire::DataHeader& header, const RxInfo& rx);
  void after_ack(Time now);

  SendBuffer buffer_;
  LinkState& state_;
  PacketIo& io_;
  Receiver& receiver_;
  uint64_t connection_;
  LossRecovery recovery_;
  size_t credit_;
  size_t on_wire_ = 0;  // in flight but not in the peer's buffer, and so allowed on top of credit
  size_t since_urgent_ = 0;
  uint64_t retransmitted_bytes_ = 0;

  Time stalled_until_{};  // set when the link had no room
  wire::Credit initial_credit_;
  uint8_t route_ = 0;       // of the open batch, or the last one
  uint32_t sprayed_ = 0;    // bytes since the connection was idle, until it has all its lanes
  bool continues_ = false;  // the last batch was full
  bool blocked_ = false;
  bool spraying_ = false;
  bool keeps_to_stream_ = false;
};

}  // namespace weft::reliable
