// A channel between two hosts. Its packets go by UDP, and by a TCP stream where that is faster or
// where UDP does not pass.
//
//   channel.cpp         which socket a packet leaves by
//   path_check.cpp      proves new flows, and follows a peer whose address NAT has changed
//   channel_stream.cpp  when a stream is dialled, and what its end means
//   channel_bulk.cpp    direct reads over the stream, and the choice of a carrier
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "link/packet/reliable_channel.hpp"
#include "link/tcp/read_sink.hpp"
#include "link/tcp/read_source.hpp"
#include "link/tcp/stream_set.hpp"
#include "link/udp/carrier_choice.hpp"
#include "link/udp/reply_delay.hpp"
#include "link/udp/socket.hpp"
#include "link/udp/socket_selector.hpp"

namespace weft::link::udp {

// What the channels of one link share.
struct Carriers {
  enum class Reach : uint8_t { kUnknown, kUdp, kOnlyTcp };

  SocketSet sockets;
  tcp::StreamSet streams;
  const bool use_udp;
  const bool use_tcp;
  const Settings::Choice tcp_bulk;
  Reach last_reach = Reach::kUnknown;  // of the last dial, which is a good guess for the next
};

class UdpChannel final : public packet::ReliableChannel, private tcp::StreamOwner {
 public:
  UdpChannel(packet::PacketShared& shared, Carriers& carriers, uint64_t id)
      : ReliableChannel(shared, id), carriers_(carriers), selector_(carriers.sockets) {}
  ~UdpChannel() override;

  // Before a passive channel opens: how its hello came.
  void introduce(const wire::Hello& hello, const ReceivedDatagram& received);
  void introduce(const wire::Hello& hello, tcp::Stream& stream);

  // These two take one whole packet with this channel's id. False if it is malformed or out of
  // place.
  bool receive(const wire::PacketHeader& header, ConstBytes packet, const reliable::RxInfo& rx,
               PolledSocket& polled, const ReceivedDatagram& received) {
    if (header.type == wire::PacketType::kPathCheck) [[unlikely]]
      return on_path_check(packet, polled, received);
    if (header.type == wire::PacketType::kCookie) on_udp_answer();
    return ReliableChannel::receive(header, packet, rx);
  }
  bool receive(const wire::PacketHeader& header, ConstBytes packet, tcp::Stream& stream);

  void on_icmp_error(const IcmpError& error);

  void serve() override;
  void serve_without_callbacks() override;
  ChannelStats stats() const override;

  wire::RemoteBuffer expose_buffer(ConstBytes memory, CopyRole role,
                                   memory::RegionId region) override;
  wire::RemoteBuffer expose_in_burst(ConstBytes memory) override;
  wire::RemoteBuffer send_speculatively(const wire::RemoteBuffer& buffer, bool more) override;
  bool is_poll_due() const override;
  void unexpose_buffer(const wire::RemoteBuffer& buffer) override;
  void revoke_buffers() override;
  wire::RemoteBuffer expose_list(Pieces pieces, CopyRole role) override;
  CopyStatus read_list(const wire::RemoteBuffer& from, const ListRange& into,
                       uint32_t ticket) override;
  CopyMethod choose_copy_method(const wire::RemoteBuffer& source, ConstBytes sink,
                                bool rma_write) override;
  CopyStatus read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket,
                  memory::RegionId region) override;

 private:
  struct BytesInPoll {
    uint64_t poll = 0;
    size_t bytes = 0;
  };

  // Made when TCP is first needed, so that an idle peer stays small.
  struct TcpState {
    tcp::Stream* stream = nullptr;
    bool proven = false;        // by a handshake or a path check
    bool has_output = false;    // that waits for the next serve
    bool was_hot = false;       // the stream, when a buffer was last exposed
    bool part_follows = false;  // the next packet, in the same system call
    bool cut_short = false;     // the last stream that was proven ended within a packet
    Time next_dial{};
    Duration dial_wait{};
    Time give_up_dial = kNever;              // set once ICMP has refused a hello
    Time last_output{};                      // a payload was posted, or a write ended
    uint64_t posted_in_poll = ~uint64_t{0};  // when the last speculative payload was
    BytesInPoll exposed_in_poll;
    Time held_since = kNever;  // offers or replies that wait for a poll
    Time reading_since{};
    Time last_read{};
    size_t placed = 0;      // bytes, since reads were last reported
    size_t unanswered = 0;  // those before, whose replies are held
    Time stall_checked{};
    int answers_in_stall = 0;
    tcp::ReadSource source;
    tcp::ReadSink sink;
    ReplyDelay reply_delay;
  };

  // channel.cpp
  void set_destination(const wire::Address& context) override;
  void open(const wire::TransportParameters& parameters, Duration round_trip) override;
  bool transmit(wire::PathId path, ConstBytes datagrams, size_t stride) override;
  bool send_by_udp(wire::PathId path, ConstBytes datagrams, size_t stride);
  void send_hello_packet(ConstBytes hello);
  void on_udp_answer();
  void on_silence();
  void on_open_timer(Time due) override;
  void stop() override;
  std::string last_error_text() const override;
  bool left_gap() const override { return on_stream() && tcp_->cut_short; }

  // path_check.cpp
  wire::PathCheck make_check(uint64_t challenge, uint64_t response, uint8_t flags) const;
  std::optional<wire::PathCheck> read_check(ConstBytes packet) const;
  void send_check(const wire::PathCheck& check, Socket& socket, const wire::SocketAddress& to,
                  const LocalHost& from);
  void check_udp(PolledSocket& from, uint8_t flags = 0);
  bool on_path_check(ConstBytes packet, PolledSocket& polled, const ReceivedDatagram& received);
  bool on_path_check(ConstBytes packet, tcp::Stream& stream);

  // channel_stream.cpp
  TcpState& tcp();
  bool stream_open() const { return tcp_ && tcp_->proven && !tcp_->stream->closed(); }
  bool on_stream() const { return connection_ && connection_->paths().on_stream(); }
  Duration fallback_wait() const;
  bool puts_off_fallback(const wire::PacketHeader& cookie);
  void dial_stream();
  void back_off_dials();
  void take_stream(tcp::Stream& stream);
  void on_stream_proven(bool as_best);
  void drop_stream();
  void send_on_stream(ConstBytes packets);
  bool needs_service() const;
  void serve_stream();
  void on_stream_failed(int error, bool established);
  uint64_t connection_id() const override { return id_; }
  void on_stream_closed() override;

  // channel_bulk.cpp
  CarrierChoice::Totals totals() const;
  void on_long_batch(Duration sending);
  void review_carrier();
  void ask_for_stream();
  bool always_uses_stream() const {
    return on_stream() || carriers_.tcp_bulk == Settings::Choice::kYes;
  }
  bool serves_reads(size_t size);
  wire::RemoteBuffer expose_if_faster(ConstBytes memory, Pieces pieces);
  wire::RemoteBuffer expose(ConstBytes memory, Pieces pieces);
  CopyStatus start_read(const wire::RemoteBuffer& from, Bytes into, Pieces pieces, uint32_t ticket);
  void set_part_follows(bool follows);
  bool on_read_request(ConstBytes packet);
  bool on_read_miss(ConstBytes packet);
  void report_reads();
  ReplyDelay::Output waiting_output() const;
  bool delays_reply();
  Time stalled_since() const;
  Time stall_deadline() const;
  void check_stalled_read();
  std::optional<tcp::Part> next_part() override;
  void on_part_sent() override;
  std::optional<tcp::Part> peek_part(size_t ahead) const override {
    return tcp_->source.peek_part(ahead);
  }
  tcp::Placement place_part(const wire::ReadData& part) override;
  void on_part_placed(size_t size) override;
  size_t expected_bytes() const override { return tcp_->sink.expected_bytes(); }

  Carriers& carriers_;
  SocketSelector selector_;
  std::unique_ptr<TcpState> tcp_;
  std::unique_ptr<CarrierChoice> choice_;  // once the channel has carried much
  Time silent_since_{};
  int last_error_ = 0;   // the errno of a send or an ICMP error
  uint16_t moves_ = 0;   // of the peer's address
  uint16_t hellos_ = 0;  // sent
  bool uses_udp_ = carriers_.use_udp;
  bool uses_tcp_ = carriers_.use_tcp;  // once it is open, these two tell of both sides
  bool udp_answered_ = false;
  bool peer_swamped_ = false;  // as its cookie by TCP has said
  bool behind_nat_ = false;    // the peer, so that a dial back says nothing of it
};

}  // namespace weft::link::udp
