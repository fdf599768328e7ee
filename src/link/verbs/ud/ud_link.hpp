// The verbs link on InfiniBand and RoCE: the UDP link's packets, each in a UD send.
//
// A packet may be 1200 bytes long on any path. Where the MTU is 1024, as for RoCE on a plain
// Ethernet, it crosses in two halves that the immediate data pairs up. Losing one loses the packet.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "link/verbs/queue/rc_qp.hpp"
#include "link/verbs/verbs_link.hpp"

namespace weft::link::verbs {

class UdLink final : public VerbsLink {
 public:
  UdLink(Host& its_host, const LinkOptions& options);
  ~UdLink() override { destroy_channels(); }

  bool poll() override;
  wire::TransportParameters terms() const override;

  // Sends one packet, in halves if it is longer than `mtu`. It is lost if no buffers are free.
  void send(const Route& route, ConstBytes packet, size_t mtu);

  RcPairs pairs;

 private:
  struct FirstHalf {
    uint32_t mark;
    uint32_t queue_pair;
    std::array<std::byte, kLeastMtu> bytes;
  };
  using FirstHalves = std::array<FirstHalf, 61>;

  std::unique_ptr<packet::PacketChannel> make_channel(uint64_t id) override;
  bool on_arrival(const ibv_wc& completion);
  bool on_half(const ibv_wc& completion, ConstBytes bytes);
  bool on_packet(const ibv_wc& completion, ConstBytes bytes);
  void on_sent(const ibv_wc& completion);

  uint32_t last_mark_;
  std::unique_ptr<FirstHalves> first_halves_;
  int last_complaint_ = IBV_WC_SUCCESS;  // so that the log gets each kind of failure once
};

}  // namespace weft::link::verbs
