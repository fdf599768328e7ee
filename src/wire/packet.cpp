#include "wire/packet.hpp"

namespace weft::wire {
namespace {

template <class Packet>
std::optional<Packet> exactly(ConstBytes packet) {
  if (packet.size() != sizeof(Packet)) return std::nullopt;
  return load<Packet>(packet.data());
}

bool valid(const TransportParameters& terms) {
  return terms.datagram_size >= kSafeDatagram && terms.datagram_size <= kMaxDatagram &&
         terms.further_count <= terms.further.size() &&
         std::all_of(terms.further.begin(), terms.further.begin() + terms.further_count,
                     [](const Address& address) { return address.complete(); });
}

bool valid(const Name& name) {
  return name.address.complete() && name.reserved == 0;
}

}  // namespace

std::optional<uint16_t> decode_version(ConstBytes hello) {
  if (hello.size() < sizeof(Refuse)) return std::nullopt;  // the answer must be no longer
  return load<uint16_t>(hello.data() + offsetof(Hello, version));
}

std::optional<Hello> decode_hello(ConstBytes packet) {
  if (packet.size() != kLeastDatagram) return std::nullopt;
  const auto hello = load<Hello>(packet.data());
  if (!valid(hello.from) || !valid(hello.to) || !valid(hello.terms)) return std::nullopt;
  return hello;
}

std::optional<Refuse> decode_refuse(ConstBytes packet) {
  const auto refuse = exactly<Refuse>(packet);
  if (!refuse || refuse->reason < Refusal::kWrongVersion ||
      refuse->reason > Refusal::kNoSuchContext) {
    return std::nullopt;
  }
  return refuse;
}

std::optional<CookieReply> decode_cookie_reply(ConstBytes packet) {
  const auto reply = exactly<CookieReply>(packet);
  if (!reply || reply->context_port > kMaxQueuePair || reply->cookie.issued == 0)
    return std::nullopt;
  return reply;
}

std::optional<Accept> decode_accept(ConstBytes packet) {
  const auto accept = exactly<Accept>(packet);
  if (!accept || !valid(accept->terms)) return std::nullopt;
  return accept;
}

std::optional<Close> decode_close(ConstBytes packet) {
  const auto close = exactly<Close>(packet);
  if (!close || close->cause > CloseReason::kViolation) return std::nullopt;
  return close;
}

std::optional<PathProbe> decode_path_probe(ConstBytes packet) {
  return exactly<PathProbe>(packet);
}

std::optional<Ack> decode_ack(ConstBytes packet) {
  if (packet.size() < sizeof(AckHeader)) return std::nullopt;
  const auto fixed = load<AckHeader>(packet.data());
  const size_t ranges_at = sizeof fixed + fixed.path_ack_count * sizeof(PathAck);
  if (fixed.path_ack_count > kMaxPaths || packet.size() < ranges_at ||
      (packet.size() - ranges_at) % sizeof(AckRange) != 0) {
    return std::nullopt;
  }
  const Ack ack{fixed, packet.data() + sizeof fixed, packet.data() + ranges_at,
                (packet.size() - ranges_at) / sizeof(AckRange)};
  if (ack.range_count > kMaxRanges) return std::nullopt;
  size_t previous_end = 0;
  for (size_t i = 0; i < ack.range_count; ++i) {
    const AckRange range = ack.range(i);
    if (range.begin <= previous_end || range.end <= range.begin) return std::nullopt;
    previous_end = range.end;
  }
  if (previous_end > kSequenceWindow) return std::nullopt;
  return ack;
}

std::optional<Fragment> decode_fragment(ConstBytes packet) {
  if (packet.size() <= sizeof(FragmentHeader)) return std::nullopt;
  const Fragment piece{load<FragmentHeader>(packet.data()), packet.subspan(sizeof(FragmentHeader))};
  const size_t offset = piece.fixed.index * kFragmentBytes;
  const size_t total = piece.fixed.total;
  if (total > kMaxDatagram - sizeof(DataHeader) || offset >= total ||
      piece.bytes.size() != std::min(kFragmentBytes, total - offset)) {
    return std::nullopt;
  }
  return piece;
}

std::optional<Pairing> decode_pairing(ConstBytes packet) {
  const auto pairing = exactly<Pairing>(packet);
  if (!pairing || pairing->step < Pairing::Step::kAsk ||
      pairing->step > Pairing::Step::kInitiatorGone || pairing->queue_pair > kMaxQueuePair) {
    return std::nullopt;
  }
  return pairing;
}

}  // namespace weft::wire
