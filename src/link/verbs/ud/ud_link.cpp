#include "link/verbs/ud/ud_link.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/random.hpp"
#include "link/verbs/ud/ud_channel.hpp"

namespace weft::link::verbs {
namespace {

constexpr LinkTraits kUdTraits{.name = "verbs", .eager_limit = 32 * kKiB, .device_copies = true};

// Credit counts bytes, and receives count packets. The shortest packet costs about this much.
constexpr size_t kCreditPerReceive = 512;

// The low bits of a half's mark. The others count the packets.
constexpr uint32_t kFirstHalf = 1;
constexpr uint32_t kSecondHalf = 2;
constexpr uint32_t kHalfBits = 3;

// A hello, with its sender's address.
using LongestSigned = std::array<std::byte, wire::kLeastDatagram + sizeof(wire::Address)>;

// A probe that is padded may fill the MTU, and is followed by one that is not.
bool is_signed(ConstBytes packet) {
  const wire::PacketType type = load<wire::PacketHeader>(packet.data()).type;
  return type < wire::PacketType::kProbe || type == wire::PacketType::kPathProbe ||
         (type == wire::PacketType::kProbe && packet.size() == sizeof(wire::PacketHeader));
}

}  // namespace

UdLink::UdLink(Host& its_host, const LinkOptions& options)
    : VerbsLink(kUdTraits, its_host, options, Mailbox::Service::kUd),
      pairs(*device, mailbox.completions(), statistics, options.settings.verbs_connections),
      last_mark_(static_cast<uint32_t>(random_u64()) & ~kHalfBits) {
  commons.credit = reliable::CreditShare(device->can().receive_depth * kCreditPerReceive);
}

wire::TransportParameters UdLink::terms() const {
  const size_t size = std::max(device->can().packet_size, wire::kSafeDatagram);
  return {.datagram_size = static_cast<uint16_t>(size), .credit = commons.credit.opening()};
}

std::unique_ptr<packet::PacketChannel> UdLink::make_channel(uint64_t id) {
  return std::make_unique<UdChannel>(*this, id);
}

void UdLink::send(const Route& route, ConstBytes packet, size_t mtu) {
  LongestSigned whole;
  if (is_signed(packet)) {
    copy_bytes(whole.data(), packet.data(), packet.size());
    store(&whole[packet.size()], mailbox.address());
    packet = ConstBytes(whole).first(packet.size() + sizeof(wire::Address));
  }
  const auto send_part = [&](ConstBytes part, uint32_t mark) {
    if (mailbox.free_letters() == 0) return;
    copy_bytes(mailbox.next_letter().bytes, part.data(), part.size());
    mailbox.send(route.destination, part.size(), mark).handle = route.handle;
  };
  if (packet.size() <= mtu) return send_part(packet, 0);
  last_mark_ += kHalfBits + 1;
  send_part(packet.first(kLeastMtu), last_mark_ | kFirstHalf);
  send_part(packet.subspan(kLeastMtu), last_mark_ | kSecondHalf);
}

bool UdLink::poll() {
  ++polls;
  const std::span<const ibv_wc> batch = mailbox.completions().poll();
  const Running running(*this);
  if (!batch.empty() || !pending.empty()) read_clock();
  for (const ibv_wc& completion : batch) {
    if (errand_of(completion) == Errand::kReceive) {
      if (!on_arrival(completion)) ++commons.statistics.dropped_datagrams;
    } else if (errand_of(completion) == Errand::kSend) {
      on_sent(completion);
    } else {
      copy_slots.on_completion(completion);
    }
  }
  const bool sent = serve_pending();
  wind_up();
  return sent || !batch.empty();
}

bool UdLink::on_arrival(const ibv_wc& completion) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) {
    mailbox.take_flushed(completion);
    return true;
  }
  if (completion.status != IBV_WC_SUCCESS) {
    on_receive_error(completion);
    return true;
  }
  const ConstBytes bytes = mailbox.take_arrival(completion);
  if (bytes.size() < kRouteHeader) return false;
  const bool half = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  return half ? on_half(completion, bytes.subspan(kRouteHeader))
              : on_packet(completion, bytes.subspan(kRouteHeader));
}

bool UdLink::on_half(const ibv_wc& completion, ConstBytes bytes) {
  if (!first_halves_) first_halves_ = std::make_unique<FirstHalves>();
  const uint32_t mark = completion.imm_data | kHalfBits;
  FirstHalf& first = (*first_halves_)[mark % first_halves_->size()];
  if ((completion.imm_data & kHalfBits) == kFirstHalf && bytes.size() == kLeastMtu) {
    first = {mark, completion.src_qp, load<decltype(first.bytes)>(bytes.data())};
    return true;
  }
  std::array<std::byte, wire::kSafeDatagram + sizeof(wire::Address)> whole;
  if (first.mark != mark || first.queue_pair != completion.src_qp ||
      kLeastMtu + bytes.size() > whole.size()) {
    return false;
  }
  first.mark = 0;
  copy_bytes(store(whole.data(), first.bytes), bytes.data(), bytes.size());
  return on_packet(completion, ConstBytes(whole).first(kLeastMtu + bytes.size()));
}

bool UdLink::on_packet(const ibv_wc& completion, ConstBytes bytes) {
  const auto header = wire::decode_header(bytes);
  if (!header) return false;
  const ConstBytes packet = bytes.first(header->length);
  auto* channel = static_cast<UdChannel*>(find(*header));
  if (channel == nullptr) {
    return on_signed_stranger(completion, *header, packet, bytes.subspan(packet.size()));
  }
  bool valid = true;
  channel->guarded([&] {
    valid = header->type == wire::PacketType::kPairing
                ? channel->on_pairing(packet)
                : channel->receive(*header, packet, {now, now});
  });
  // Data may be next in the batch, and the host must first hear that the channel is open.
  if (header->type == wire::PacketType::kAccept) serve_pending();
  return valid;
}

void UdLink::on_sent(const ibv_wc& completion) {
  mailbox.release(mailbox.letter_of(completion));
  if (completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_WR_FLUSH_ERR) return;
  mailbox.resume_sending();
  if (std::exchange(last_complaint_, completion.status) == completion.status) return;
  log::warn("verbs: a send failed, which counts as loss: {}", device->explain(completion));
}

}  // namespace weft::link::verbs
