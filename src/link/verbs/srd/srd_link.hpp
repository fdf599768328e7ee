// The verbs link on EFA, whose SRD queue pairs lose nothing and keep no order.
//
// A send with immediate data is one bare frame, so a message of 8 bytes fits inline. The immediate
// data is a mark made from the connection id. With the sender's handle and queue pair numbers it
// finds the channel, and it keeps out what was sent to an earlier owner of those numbers.
// A send without immediate data is a packet of the handshake, a probe or a probe's answer.
#pragma once

#include <tsl/robin_map.h>

#include <cstdint>

#include "link/verbs/srd/srd_channel.hpp"
#include "link/verbs/verbs_link.hpp"

namespace weft::link::verbs {

class SrdLink final : public VerbsLink {
 public:
  SrdLink(Host& its_host, const LinkOptions& options);
  ~SrdLink() override { destroy_channels(); }

  bool poll() override;
  wire::TransportParameters terms() const override;
  Letter* send_signed(const Route& route, ConstBytes packet) override;

 private:
  friend SrdChannel;

  // EFA's queue pair numbers have 16 bits.
  static uint64_t sender_key(uint16_t handle, uint32_t queue_pair, uint32_t mark) {
    return uint64_t{handle} << 48 | uint64_t{queue_pair & 0xffff} << 32 | mark;
  }

  std::unique_ptr<packet::PacketChannel> make_channel(uint64_t id) override;
  bool has_work() const override;
  void on_arrival(const ibv_wc& completion);
  bool on_packet(const ibv_wc& completion, ConstBytes bytes);
  void on_sent(const ibv_wc& completion);
  bool feed_starved();
  void remove_sender(uint64_t key);

  tsl::robin_map<uint64_t, SrdChannel*> senders_;  // the open channels, by sender_key
  size_t packets_out_ = 0;
  SrdChannel* last_sender_ = nullptr;
  uint64_t last_key_ = 0;              // no key is zero, since no mark is
  List<SrdChannel, Starved> starved_;  // wait for a buffer
};

}  // namespace weft::link::verbs
