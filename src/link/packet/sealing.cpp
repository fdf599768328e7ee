// A channel's part in encryption, once the handshake is over.
#include <cerrno>

#include "base/error.hpp"
#include "link/packet/packet_channel.hpp"

namespace weft::link::packet {

Protection& PacketChannel::protection() const {
  if (!protection_) throw Error(ENOKEY, "a packet was to leave before the handshake had ended");
  return *protection_;
}

ConstBytes PacketChannel::seal(ConstBytes packets, uint64_t* chain) {
  if (!wire::is_sealed(load<wire::PacketHeader>(packets.data()).type)) return packets;
  Protection& keys = protection();
  std::byte* const start = shared_.encryption->scratch().data();
  std::byte* end = start;
  while (!packets.empty()) {
    const auto header = load<wire::PacketHeader>(packets.data());
    end = keys.seal(header, packets.first(header.length).subspan(sizeof header), chain, end);
    packets = packets.subspan(header.length);
  }
  return {start, end};
}

ConstBytes PacketChannel::seal_part(ConstBytes announcement, ConstBytes& bytes, uint64_t& chain,
                                    Bytes into) {
  Protection& keys = protection();
  if (into.empty()) into = shared_.encryption->scratch();
  const wire::PacketHeader header =
      wire::make_header(id_, wire::PacketType::kReadBytes, 0, wire::PathId::kStream);
  std::byte* end = into.data();
  if (!announcement.empty()) {
    end = keys.seal(load<wire::PacketHeader>(announcement.data()),
                    announcement.subspan(sizeof header), &chain, end);
  }
  while (!bytes.empty() && end + wire::kMaxDatagram <= into.data() + into.size()) {
    const ConstBytes body = bytes.first(std::min(bytes.size(), wire::kMostReadBytes));
    bytes = bytes.subspan(body.size());
    prefetch(bytes.first(std::min(bytes.size(), body.size())));
    end = keys.seal(header, body, &chain, end);
  }
  return {into.data(), end};
}

Bytes PacketChannel::unseal(Bytes packet, uint64_t* chain) {
  if (!protection_) {
    if (state_ == State::kConnecting) hurry_hello();
    return {};
  }
  const Bytes plain = protection_->unseal(packet, chain);
  if (plain.empty()) ++shared_.reliable_state.statistics.rejected_packets;
  return plain;
}

void PacketChannel::send_reset(wire::PathId path) {
  if (!shared_.encryption)
    return send(wire::make_header(id_, wire::PacketType::kReset, sizeof(wire::PacketHeader)), path);
  send(shared_.proven_reset(id_, protection().last_received()), path);
}

// Every endpoint with the key answers an id that it does not know. So the proof must be this
// peer's, and for a packet of this connection: or else for the hello that has abandoned a dial.
bool PacketChannel::is_valid_reset(ConstBytes packet) const {
  if (!shared_.encryption) return packet.size() == sizeof(wire::PacketHeader);
  const auto reset = wire::decode_proven_reset(packet);
  const bool valid =
      reset &&
      (protection_ ? reset->header.number == 0 && protection_->has_sent(reset->nonce)
                   : reset->header.number == kAnswersAbandonedHello) &&
      shared_.credentials.is_proven(*reset, protection_ ? protection_->peer() : dial_->hello.to);
  if (!valid) ++shared_.reliable_state.statistics.rejected_packets;
  return valid;
}

}  // namespace weft::link::packet
