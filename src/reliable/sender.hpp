// The sending half of a connection. sender.cpp sends; recovery.cpp learns what became of it.
//
// A sequence is in exactly one state: in the open batch, in a flight on one path, lost and waiting
// to be sent again, or acknowledged. A batch opens only when the window, the credit and pacing have
// room for all of it and nothing lost is waiting, so nothing else queues here.
//
// Data is sent again only on evidence: the peer has seen a later packet on the same path, or the
// path is down. Timers only ask for that evidence, with a probe:
//   silence    nothing has been answered for a round trip. The wait doubles with each probe. Later
//              probes try the other paths, and then ask to be answered on every path.
//   overtaken  a path is late although a later packet on another has been answered. Each probe is
//              a strike, and a few of those bring the path down.
//   reorder    a path that has been seen to reorder gets a little longer before evidence counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/bytes.hpp"
#include "base/ring_queue.hpp"
#include "base/time.hpp"
#include "reliable/carrier.hpp"
#include "reliable/paths.hpp"
#include "reliable/receiver.hpp"
#include "reliable/send_buffer.hpp"
#include "reliable/sequence_set.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

class Sender {
 public:
  Sender(Commons& commons, Carrier& carrier, Receiver& receiver,
         const NegotiatedParameters& agreement, uint64_t first_sequence, Time now);

  Bytes reserve(size_t least, size_t most) { return buffer_.reserve(least, most); }
  void commit(size_t size) { buffer_.commit(size); }

  // Opens a batch, for frames of `least` bytes or more, if there is room. After `block`, unblocked
  // opens one as soon as there is.
  bool open(Time now, size_t least);
  void block() { blocked_ = true; }
  bool is_open() const { return buffer_.is_open(); }
  bool unblocked(Time now);

  // Sends the open batch. `more` says that it is full and another follows.
  void flush(Time now, bool more);

  // Sends again what was lost, as far as there is room.
  void resend(Time now);
  bool has_lost() const { return !lost_.empty(); }

  // Probes until the peer answers, the second time after `wait` at the earliest.
  void ask(Time now, Duration wait);

  // These return false if the peer acknowledges what was never sent.
  bool on_ack(const wire::Ack& ack, const Reception& reception);
  bool on_riding_ack(const wire::DataHeader& header, const Reception& reception) {
    const bool news = header.acked_path != wire::PathId::kNone ||
                      header.acknowledged != static_cast<uint32_t>(acknowledged_.floor());
    return !news || read_riding_ack(header, reception);
  }
  void on_final_ack(uint32_t acknowledged);

  // ICMP says that nothing listens at the end of this path. True if it has said so of two paths,
  // and of every route that worked.
  bool on_refused(wire::PathId id, Time now);
  bool refused() const { return refusals_ != 0; }

  Time deadline() const;
  void on_timer(Time now);

  bool drained() const { return buffer_.empty(); }
  bool waiting() const { return flying_ != 0 || asking_; }
  bool searching() const {
    return silent_probes_ > kProbesBeforeWitness && silence_wait_ >= kSearchAfter;
  }
  uint64_t first_unacknowledged() const { return acknowledged_.floor(); }
  bool has_unacknowledged() const { return acknowledged_.floor() != buffer_.next_sequence(); }
  Time last_data() const { return last_data_; }
  Duration answer_time() const { return paths_.best().round_trip.bound() + kAckDelay; }
  uint64_t retransmitted_bytes() const { return retransmitted_bytes_; }
  const Paths& paths() const { return paths_; }

  void for_each_unacknowledged(const std::function<void(ConstBytes)>& visit) const {
    buffer_.for_each_frame(acknowledged_, visit);
  }

  // Gives back what an idle connection does not need.
  void trim();

 private:
  static constexpr size_t kNoRoute = wire::kMaxRoutes;

  // Probes on the waiting path alone, before every other one tries a different path.
  static constexpr int kProbesBeforeWitness = 4;

  // The wait between probes from which on they ask to be answered on every path.
  static constexpr Duration kSearchAfter = 16ms;

  // What a send takes of the peer's socket buffer beyond its bytes.
  static constexpr size_t kSendCost = 448;

  // sender.cpp
  bool fits_window() const;
  size_t burst(const Route& route) const;
  bool has_room(const Route& route) const;
  size_t choose_route(Time now) const;
  Time paced_until() const;
  Path& choose_path(size_t route, Time now);
  bool send(Path& path, const Datagrams& datagrams, bool urgent, Time now);
  void send_in_pieces(Path& path, const Datagrams& datagram, Time now);
  void launch(Path& path, const Flight& flight);
  void start_spreading();
  void probe(Path& path, Time now);
  void send_path_probe(Path& path, wire::PathId answer_on, Time now);
  wire::PacketHeader next_probe(Path& path, wire::PacketType type, size_t length, Time now);
  void probe_mtu(Route& route, Path& path, Time now);
  void probe_down_paths(Time now);

  // recovery.cpp
  bool read_riding_ack(const wire::DataHeader& header, const Reception& reception);
  bool on_echo(const wire::PathAck& path_ack, const Reception& reception);
  void on_duplicates(uint16_t count);
  void on_progress(Time now);
  void settle(Time now);
  void settle(Path& path, Time now);
  size_t retire(Path& path, size_t count);
  void on_lost(Path& path, size_t count, Time now);
  void fail(Path& path, Time now);
  Time silence_deadline() const;
  Time path_deadline(const Path& path) const;
  Path& choose_witness(const Path& waiting);
  void on_silence(Time now);
  void on_overtaken(Path& path, Time now);

  SendBuffer buffer_;
  Commons& commons_;
  Carrier& carrier_;
  Receiver& receiver_;
  uint64_t connection_;
  Paths paths_;
  SequenceSet acknowledged_;
  RingQueue<Run> lost_;

  size_t in_flight_ = 0;
  size_t credit_;
  size_t on_wire_ = 0;  // in flight but not in the peer's buffer, and so allowed on top of credit
  size_t since_urgent_ = 0;
  uint64_t retransmitted_bytes_ = 0;

  Time last_data_;
  Time quiet_since_;        // the last packet sent, or the last progress
  Time last_progress_;      // an acknowledgement with news
  Time newest_answered_{};  // when the latest packet that has been echoed was sent
  Time last_loss_{};
  Time stalled_until_{};     // the carrier had no room
  Time next_heal_{};         // when to probe paths that are down
  Duration silence_wait_{};  // zero until a probe goes unanswered
  Duration reorder_wait_{};

  uint32_t flying_ = 0;              // a bit for each path that has flights
  uint32_t unconfirmed_losses_ = 0;  // recent ones that no duplicate has shown to be false
  uint16_t duplicates_ = 0;
  uint16_t datagram_size_ = wire::kSafeDatagram;
  wire::Credit opening_credit_;
  uint8_t route_ = 0;  // of the open batch, or the last one
  uint8_t silent_probes_ = 0;
  uint8_t refusals_ = 0;
  uint8_t heal_rounds_ = 0;
  bool blocked_ = false;
  bool spreading_ = false;
  bool asking_ = false;
};

}  // namespace weft::reliable
