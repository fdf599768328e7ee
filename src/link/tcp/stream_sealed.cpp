// A stream of a link that encrypts. A part's bytes travel in ReadBytes packets, between which other
// packets may pass. They reach the caller's memory only once their packet has proved authentic.
#include <algorithm>
#include <cerrno>
#include <exception>

#include "link/tcp/stream.hpp"

namespace weft::link::tcp {

// Sealing may have begun, so after a failure the chain is broken.
template <class Work>
auto Stream::or_close(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception&) {
    close(ENOMEM);
    return {};
  }
}

ConstBytes Stream::seal(ConstBytes packets) {
  return or_close([&] { return sealer_->seal(packets, sealed_chain_); });
}

bool Stream::write_sealed() {
  size_t moved = 0;
  while (!closed()) {
    const ConstBytes queued = ConstBytes(output_).subspan(output_sent_);
    const bool may_seal = moved < kBytesPerTurn && (queued.empty() || !watches_output_);
    const bool part = may_seal && (in_part() || (may_begin_part() && begin_part()));
    if (!part && queued.empty() && !writer_.holds_bytes()) {
      watch_output(!may_seal);
      break;
    }
    const Time start = part ? Clock::now() : Time{};
    const ConstBytes sealed = !part ? ConstBytes() : or_close([&] {
      return sealer_->seal_part(owner->connection_id(), std::exchange(header_out_, {}), part_out_,
                                sealed_chain_, queued.empty() ? writer_.next_place() : Bytes());
    });
    if (part) writer_.on_made(Clock::now() - start);
    if (closed()) break;
    const size_t wanted = queued.size() + sealed.size();
    const size_t taken =
        transmit(std::array{iovec_of(queued), iovec_of(sealed)},
                 part && (in_part() || more_parts_) && moved + wanted < kBytesPerTurn);
    if (closed()) break;
    moved += taken;
    if (part) before_part_ = wanted;
    part_moved_ |= taken != 0 && before_part_ != 0;
    before_part_ -= std::min(before_part_, taken);
    const size_t of_queued = std::min(taken, queued.size());
    output_sent_ += of_queued;
    append(sealed.subspan(taken - of_queued));
    if (part && !closed()) {
      copying_ += Clock::now() - start;
      if (!in_part()) owner->on_part_sent();
    }
    if (taken != wanted || writer_.holds_bytes()) break;
  }
  return moved != 0;
}

// Returns the packet for `parse` to go on with, or nothing if it has been dealt with.
Bytes Stream::unseal(Bytes packet, PacketReader& reader) {
  const auto header = load<wire::PacketHeader>(packet.data());
  if (!wire::is_sealed(header.type)) return packet;
  prefetch(part_in_.first(std::min(part_in_.size(), packet.size())));
  const bool foreign = owner != nullptr && header.connection != owner->connection_id();
  const Bytes plain = or_close([&]() -> Bytes {
    if (!foreign && !sealer_->knows(header.connection)) {
      reader.on_packet(*this, header, packet);  // which answers with a reset
      return {};
    }
    const Bytes result = foreign ? Bytes() : sealer_->unseal(packet, unsealed_chain_);
    if (result.empty()) close(EBADMSG);
    return result;
  });
  if (plain.empty()) return {};
  const bool amid_part = !part_in_.empty() || to_drop_ != 0;
  if (header.type == wire::PacketType::kReadBytes) {
    if (!take_part(plain.subspan(sizeof header)).empty()) close(EPROTO);
  } else if (header.type == wire::PacketType::kReadData && amid_part) {
    close(EPROTO);
  } else {
    return plain;
  }
  return {};
}

}  // namespace weft::link::tcp
