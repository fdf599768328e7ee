#include "reliable/connection.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace weft::reliable {
namespace {

// Often enough to meet a closed port within a second, unless the link has so many connections that
// their probes would be a load.
constexpr Duration kKeepAlive = 500ms;
constexpr Duration kKeepAlivePerConnection = 2ms;
constexpr Duration kKeepAliveRetry = 20ms;

constexpr Duration kIdle = 400ms;

// Sequences start high so that one from before the start does not wrap below zero.
uint64_t first_sequence(const NegotiatedParameters& agreement) {
  return uint64_t{1} << 32 | agreement.first_sequence;
}

}  // namespace

Connection::Connection(Commons& commons, Carrier& carrier, const NegotiatedParameters& agreement,
                       Time now)
    : commons_(commons),
      carrier_(carrier),
      id_(agreement.connection),
      receiver_(commons, first_sequence(agreement)),
      sender_(commons, carrier, receiver_, agreement, first_sequence(agreement), now),
      timeout_(now),
      last_frame_(now) {
  ++commons_.connections;
}

bool Connection::receive(const wire::PacketHeader& header, ConstBytes packet,
                         const Reception& reception) {
  bool valid = false;
  switch (header.type) {
    case wire::PacketType::kData:
    case wire::PacketType::kUrgentData:
      valid = receive_data(header, packet, reception);
      break;
    case wire::PacketType::kAck: {
      const auto ack = wire::decode_ack(packet);
      valid = ack && sender_.on_ack(*ack, reception);
      break;
    }
    case wire::PacketType::kProbe:
      receiver_.on_packet(header, reception);
      valid = true;
      break;
    case wire::PacketType::kPiece:
      valid = receive_piece(packet, reception);
      break;
    default:
      break;
  }
  if (valid) timeout_.on_heard(reception.now);
  return valid;
}

bool Connection::receive_data(const wire::PacketHeader& header, ConstBytes packet,
                              const Reception& reception) {
  if (packet.size() < sizeof(wire::DataHeader)) return false;
  const auto data = load<wire::DataHeader>(packet.data());
  const ConstBytes frames = packet.subspan(sizeof data);
  if (!wire::valid_frames(frames) || !receiver_.plausible(data.sequence) ||
      !sender_.on_riding_ack(data, reception)) {
    return false;
  }
  receiver_.on_packet(header, reception);
  last_frame_ = reception.now;
  if (receiver_.admit(data.sequence)) deliver(frames);
  return true;
}

bool Connection::receive_piece(ConstBytes packet, const Reception& reception) {
  const auto piece = wire::decode_piece(packet);
  if (!piece || !receiver_.plausible(piece->fixed.sequence)) return false;
  receiver_.on_packet(piece->fixed.header, reception);
  last_frame_ = reception.now;
  if (receiver_.has(piece->fixed.sequence)) return true;
  const std::vector<std::byte> frames = reassembly_.add(*piece);
  if (frames.empty()) return true;
  if (!wire::valid_frames(frames)) return false;
  if (receiver_.admit(piece->fixed.sequence)) deliver(frames);
  return true;
}

void Connection::deliver(ConstBytes frames) {
  while (!abandoned_) {
    const ConstBytes frame = wire::take_frame(frames);
    if (frame.empty()) return;
    carrier_.deliver(frame);
  }
}

void Connection::advance(Time now) {
  if (sender_.is_open()) sender_.flush(now, false);
  if (sender_.has_lost()) sender_.resend(now);
  if (now < receiver_.ack_due()) return;
  std::array<std::byte, wire::kSafeDatagram> packet;
  const size_t length = receiver_.write_ack(id_, packet.data(), now);
  carrier_.transmit(receiver_.reply_path(), {packet.data(), length}, length);
  ++commons_.statistics.acks;
}

Duration Connection::keep_alive_interval() const {
  const Duration cheap = std::max(
      kKeepAlive, kKeepAlivePerConnection * static_cast<Duration::rep>(commons_.connections));
  return commons_.peer_timeout == 0s ? cheap : std::min(cheap, commons_.peer_timeout / 4);
}

Time Connection::keep_alive_due() const {
  return sender_.waiting() ? kNever : timeout_.heard() + keep_alive_interval();
}

Time Connection::deadline() const {
  return std::min({receiver_.ack_due(), sender_.deadline(), keep_alive_due(),
                   timeout_.runs_out(commons_.peer_timeout)});
}

bool Connection::on_timer(Time due, Time now) {
  timeout_.on_timer(due, now);
  if (now >= timeout_.runs_out(commons_.peer_timeout)) return false;
  sender_.on_timer(now);
  if (now >= keep_alive_due()) sender_.ask(now, kKeepAliveRetry);
  if (now - sender_.last_data() > kIdle) sender_.trim();
  if (now - last_frame_ > kIdle) {
    receiver_.trim();
    reassembly_.clear();
  }
  return true;
}

void Connection::abandon() {
  abandoned_ = true;
  sender_.abandon();
}

}  // namespace weft::reliable
