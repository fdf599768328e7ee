#include "wire/packet.hpp"

namespace weft::wire {
namespace {

template <class Packet, class Check>
std::optional<Packet> decode(ConstBytes bytes, Check check) {
  if (bytes.size() != sizeof(Packet)) return std::nullopt;
  const auto packet = load<Packet>(bytes.data());
  return check(packet) ? std::optional(packet) : std::nullopt;
}

bool valid(const TransportParameters& parameters) {
  return parameters.datagram_size >= kSafeDatagram && parameters.datagram_size <= kMaxDatagram &&
         parameters.extra_count <= parameters.extra_addresses.size() &&
         std::all_of(parameters.extra_addresses.begin(),
                     parameters.extra_addresses.begin() + parameters.extra_count,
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
  if (packet.size() != kMinDatagram) return std::nullopt;
  const auto hello = load<Hello>(packet.data());
  if (!valid(hello.from) || !valid(hello.to) || !valid(hello.parameters)) return std::nullopt;
  if (hello.cipher > kLastCipher || hello.listener_cipher > kLastCipher) return std::nullopt;
  return hello;
}

std::optional<Refuse> decode_refuse(ConstBytes packet) {
  return decode<Refuse>(packet, [](const Refuse& refuse) {
    return refuse.reason >= Refusal::kWrongVersion && refuse.reason <= Refusal::kDoesNotEncrypt;
  });
}

std::optional<CookieReply> decode_cookie_reply(ConstBytes packet) {
  return decode<CookieReply>(packet, [](const CookieReply& reply) {
    return reply.context_port <= kMaxQueuePair && reply.cookie.issued != 0 &&
           reply.best_cipher <= kLastCipher;
  });
}

std::optional<Accept> decode_accept(ConstBytes packet) {
  return decode<Accept>(packet, [](const Accept& accept) { return valid(accept.parameters); });
}

std::optional<ProvenReset> decode_proven_reset(ConstBytes packet) {
  return decode<ProvenReset>(packet, [](const ProvenReset&) { return true; });
}

std::optional<Close> decode_close(ConstBytes packet) {
  return decode<Close>(packet, [](auto& close) { return close.cause <= CloseReason::kViolation; });
}

std::optional<PathProbe> decode_path_probe(ConstBytes packet) {
  return decode<PathProbe>(packet, [](const PathProbe&) { return true; });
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
  const Fragment fragment{load<FragmentHeader>(packet.data()),
                          packet.subspan(sizeof(FragmentHeader))};
  const size_t offset = fragment.fixed.index * kFragmentBytes;
  const size_t total = fragment.fixed.total;
  if (total > kMaxDatagram - sizeof(DataHeader) || offset >= total ||
      fragment.bytes.size() != std::min(kFragmentBytes, total - offset)) {
    return std::nullopt;
  }
  return fragment;
}

std::optional<RcSetup> decode_rc_setup(ConstBytes packet) {
  return decode<RcSetup>(packet, [](const RcSetup& setup) {
    return setup.step >= RcSetup::Step::kRequest && setup.step <= RcSetup::Step::kInitiatorGone &&
           setup.queue_pair <= kMaxQueuePair;
  });
}

std::optional<RailSetup> decode_rail_setup(ConstBytes packet) {
  return decode<RailSetup>(packet, [](const RailSetup& setup) {
    const auto valid_port = [](const Address& address) {
      return address.verbs() ? address.queue_pair <= kMaxQueuePair : address == Address{};
    };
    return setup.step >= RailSetup::Step::kRequest && setup.step <= RailSetup::Step::kEcho &&
           valid_port(setup.standby) &&
           std::ranges::all_of(setup.ends, valid_port, &RailEnd::address);
  });
}

std::optional<PathCheck> decode_path_check(ConstBytes packet) {
  return decode<PathCheck>(packet, [](const PathCheck&) { return true; });
}

std::optional<ReadRequest> decode_read_request(ConstBytes packet) {
  return decode<ReadRequest>(packet, [](const ReadRequest& request) { return request.size != 0; });
}

std::optional<ReadMiss> decode_read_miss(ConstBytes packet) {
  return decode<ReadMiss>(packet, [](const ReadMiss& miss) { return miss.key > kSpeculativeKey; });
}

std::optional<ReadData> decode_read_data(ConstBytes packet) {
  return decode<ReadData>(packet, [](const ReadData& data) {
    return data.key == 0 ? data.size != 0 : data.key > kSpeculativeKey;
  });
}

std::optional<StreamReport> decode_stream_report(ConstBytes packet) {
  return decode<StreamReport>(packet, [](const StreamReport&) { return true; });
}

}  // namespace weft::wire
