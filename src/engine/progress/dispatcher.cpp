#include "engine/progress/dispatcher.hpp"

#include "engine/rma/initiator.hpp"

namespace weft::engine {

using wire::Opcode;

void Dispatcher::on_frame(Peer& peer, ConstBytes frame) {
  if (frame.size() < sizeof(wire::FrameHeader)) wire::violation("a frame shorter than its header");
  if (!peer.traits().ordered)
    return apply_in_turn(peer, load<wire::FrameHeader>(frame.data()), frame);
  const auto opcode = load<Opcode>(frame.data());
  if (opcode == Opcode::kMessage && peer.inflow() == nullptr) [[likely]]
    return inbox_.on_message(peer, frame);
  apply(peer, opcode, frame);
}

void Dispatcher::on_copied(Peer& peer, wire::Token token, bool done) {
  if (Transfer* transfer = find_transfer(peer, token)) transfer->on_copied(done);
}

void Dispatcher::apply_in_turn(Peer& peer, wire::FrameHeader header, ConstBytes frame) {
  Sequencer& sequencer = peer.session().sequencer;
  if (!wire::is_ordered(header.opcode)) {
    if (sequencer.admit_unordered(header.number, spares_)) apply(peer, header.opcode, frame);
    return;
  }
  if (!sequencer.admit(header.number, frame, spares_)) return;
  // A frame that throws is not counted, which shows the peer that it was lost.
  apply(peer, header.opcode, frame);
  sequencer.advance();
  while (sequencer.has_gaps()) {
    auto next = sequencer.release(spares_);
    if (!next) break;
    apply(peer, load<Opcode>(next->data()), *next);
    sequencer.advance();
    spares_.recycle(std::move(*next));
  }
}

void Dispatcher::apply(Peer& peer, Opcode opcode, ConstBytes frame) {
  using enum Opcode;
  if (peer.inflow() != nullptr && opcode < kMore) [[unlikely]] {
    wire::violation("a new operation in the middle of a payload");
  }
  switch (opcode) {
    case kMessage:
      return inbox_.on_message(peer, frame);
    case kBegin:
      return inbox_.on_begin(peer, frame);
    case kRts:
      return inbox_.on_rts(peer, frame);
    case kWrite:
      return target_.on_write(peer, frame);
    case kRead:
      return target_.on_read(peer, frame);
    case kAtomic:
      return target_.on_atomic(peer, frame);
    case kAfterWrites:
      return target_.on_message_after_writes(peer, frame);
    case kMore:
    case kData: {
      const auto head = wire::take<wire::DataFrame>(frame);
      Transfer* transfer = opcode == kMore ? peer.inflow() : find_transfer(peer, head.token);
      if (transfer != nullptr) return transfer->on_data(head.offset(), frame);
      if (opcode == kMore && !shared_.closing()) wire::violation("payload of nothing");
      return;
    }
    case kGrant:
      return take_grant(peer, wire::take<wire::GrantFrame>(frame));
    case kNotice:
      return on_notice_(peer, frame.subspan(sizeof(wire::FrameHeader)));
    case kLost:
      return losses_.report_inbound(peer);
    case kThrottle:
    case kClosing:
    case kCts:
    case kWriteDone:
    case kReadRts:
    case kReply:
    case kHeld:
    case kRegionGone:
      return apply_control(peer, wire::take<wire::ControlFrame>(frame));
  }
  wire::violation("an unknown opcode");
}

void Dispatcher::apply_control(Peer& peer, const wire::ControlFrame& frame) {
  const Opcode opcode = frame.header.opcode;
  if (opcode == Opcode::kThrottle) return peer.on_throttle(frame.value);
  if (opcode == Opcode::kClosing) return on_peer_closing(peer, frame.value != 0);
  if (opcode == Opcode::kHeld) {
    if (peer.session().sequencer.has_all(frame.value != 0, frame.token, frame.reply_token)) return;
    wire::violation("frames that the device acknowledged, and then lost");
  }
  if (opcode == Opcode::kRegionGone) return peer.make_grants().on_region_gone(frame);
  Transfer* transfer = find_transfer(peer, frame.token);
  if (transfer == nullptr) return;
  if (opcode == Opcode::kCts) return transfer->on_cts(frame);
  if (opcode == Opcode::kWriteDone) return transfer->on_write_done(frame.value);
  if (opcode == Opcode::kReadRts) return transfer->on_read_rts(frame);
  transfer->on_reply(static_cast<wire::ReplyStatus>(frame.value));
}

void Dispatcher::on_peer_closing(Peer& peer, bool payload_cut_short) {
  if (payload_cut_short && peer.inflow() != nullptr) peer.inflow()->abort(peer.closed_failure());
  for (Transfer& transfer : peer.transfers()) transfer.on_peer_closing();
  inbox_.unexpected().pull_copied_rts(peer);
}

// Null is no violation: data can still be on its way to a failed read, or to a closing worker.
Transfer* Dispatcher::find_transfer(const Peer& peer, wire::Token token) const {
  Transfer* transfer = shared_.tokens().find(token);
  return transfer != nullptr && &transfer->peer() == &peer ? transfer : nullptr;
}

}  // namespace weft::engine
