// The link between hosts: reliable, unordered frames over UDP, and over TCP where that is
// faster or UDP does not pass. docs/internals/udp.md describes it.
//
// poll reads only the hot socket, where frames last came, and less often the longer it is idle, or
// while local messages keep coming. The others, and all of them once the link is idle, are read
// when the poller reports them. While one flow has a connected listener, that is read first.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "link/packet/channel_table.hpp"
#include "link/udp/channel.hpp"
#include "link/udp/main_flow.hpp"
#include "net/interfaces.hpp"

namespace weft::link::udp {

class UdpLink final : public Link,
                      private packet::PacketShared,
                      private tcp::PacketReader,
                      private tcp::Sealer {
 public:
  // Binds. Throws Error. The engine's poller must outlive the link.
  UdpLink(Host& its_host, const LinkOptions& options);
  ~UdpLink() override;

  wire::Name name() const { return PacketShared::name; }
  const reliable::Statistics& statistics() const { return reliable_state.statistics; }
  size_t channel_count() const { return live_channels; }

  Channel* connect(const wire::Name& peer, const wire::SessionState& state,
                   Duration timeout) override {
    return channels_.connect(peer, state, timeout);
  }
  bool poll() override;
  void on_other_traffic() override;
  void run_timers(Time time) override;
  Time prepare_to_sleep(Time time) override;
  bool closes_finished() const override { return closing_channels == 0; }
  std::string dial_advice(const wire::Name& peer) override;

 private:
  // What run_timers has just read. The poll behind it reports that, and does not read again.
  enum class TimerRead : uint8_t { kNone, kEmpty, kMoved };

  void note_traffic() override {
    last_traffic = now;
    set_busy(true);
    polls_to_skip_ = 0;
  }
  wire::TransportParameters local_parameters() const override;
  bool read(PolledSocket& polled, size_t budget);
  bool read_hot();
  bool drain_connected_listener();
  bool watch_hot();
  void dispatch(PolledSocket& polled, const ReceivedDatagram& received);
  void read_icmp_errors(PolledSocket& polled);
  bool poll_stream(bool after_datagram);
  void on_empty_poll();
  bool review_connected_listener();
  bool close_connected_listener();
  void review_extra_listeners();
  bool on_unknown_sender(PolledSocket& polled, const ReceivedDatagram& received,
                         const wire::PacketHeader& header, ConstBytes packet);
  void listen_on_tcp(const LinkOptions& options);
  void on_packet(tcp::Stream& stream, const wire::PacketHeader& header, ConstBytes packet) override;
  bool after_streams(bool moved);

  packet::PacketChannel& sealing_channel(uint64_t id);
  bool knows(uint64_t connection) const override { return channels_.find(connection) != nullptr; }
  ConstBytes seal(ConstBytes packets, uint64_t& chain) override;
  ConstBytes seal_part(uint64_t connection, ConstBytes announcement, ConstBytes& bytes,
                       uint64_t& chain, Bytes into) override;
  Bytes unseal(Bytes packet, uint64_t& chain) override;

  Carriers carriers_;
  SocketSet& sockets_ = carriers_.sockets;
  packet::ChannelTable channels_;
  std::vector<net::NetworkInterface> host_interfaces_;  // read for the first advice
  PolledSocket* hot_ = nullptr;
  MainFlow main_flow_;
  Time extra_listeners_until_ = kNever;
  size_t polls_to_skip_ = 0;
  size_t deferrals_left_ = 0;  // until the next read
  size_t polls_awake_ = 0;     // since the engine last slept
  TimerRead timer_read_ = TimerRead::kNone;
  bool stream_lost_turn_ = false;
  ForkGeneration fork_generation_;
  std::unique_ptr<std::array<std::byte, 64 * kKiB>> buffer_;
};

}  // namespace weft::link::udp
