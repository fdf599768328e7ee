// Sending a message, in one of three ways:
// - short: one kMessage frame, written within the call. Nothing is kept.
// - eager: kBegin and kMore frames, up to the link's eager limit.
// - rendezvous: a kRts, and the payload once the receiver has matched it (core/rendezvous.hpp). For
//   longer messages, while the receiver throttles this side, and for libfabric's FI_MATCH_COMPLETE.
// A send completes when its buffer is free, or on the receiver's kReply if a higher level is asked.
#pragma once

#include "engine/core/operation.hpp"

namespace weft::engine {

// A flag of an OpRequest, among those that libfabric leaves to providers: the message, an inject
// of host memory, arrives only after the writes ahead of it, and never if a close drops them.
inline constexpr uint64_t kFollowsWrites = uint64_t{1} << 60;

// The peer must be open.
inline bool send_needs_reply(const Peer& peer, uint64_t flags) {
  const uint64_t levels =
      FI_DELIVERY_COMPLETE | (peer.traits().commit_delivers ? 0 : FI_TRANSMIT_COMPLETE);
  return (flags & levels) != 0 &&
         ((flags & FI_COMPLETION) != 0 || peer.shared().router().counts(FI_SEND));
}

// These two return false, with nothing done, if the message must be queued.
inline bool try_write_message(Peer& peer, const OpRequest& request) {
  if (!peer.clear_to_send()) return false;
  const size_t frame_size = sizeof(wire::MessageFrame) + request.size;
  const Bytes room = peer.reserve_whole(frame_size);
  if (room.empty()) return false;
  // The payload goes first, since a local reader polls the headers' cache line and would take it
  // back between two writes.
  memory::gather(request.buffer, 0, {room.data() + sizeof(wire::MessageFrame), request.size});
  // Field by field: a frame built on the stack would be copied with loads that cannot be forwarded.
  std::byte* next =
      store(room.data(), peer.next_header(wire::Opcode::kMessage, frame_flags(request.flags)));
  store(store(next, request.tag), request.data);
  peer.commit(frame_size);
  peer.push_or_defer();
  peer.traffic().sent.add(request.size);
  return true;
}

[[gnu::always_inline]] inline bool try_short_send(Peer& peer, const OpRequest& request) {
  // Once a frame is committed the call must not fail, whether that is here or in queue_send.
  if ((request.flags & FI_COMPLETION) != 0) peer.shared().router().make_room(FI_SEND);
  if (!peer.clear_to_send() || (request.flags & (FI_FENCE | FI_MATCH_COMPLETE)) != 0 ||
      send_needs_reply(peer, request.flags) || !try_write_message(peer, request)) {
    return false;
  }
  peer.shared().router().succeed(FI_SEND,
                                 {.context = request.context, .flags = request.flags & kKindFlags},
                                 (request.flags & FI_COMPLETION) != 0);
  return true;
}

void queue_send(Peer& peer, const OpRequest& request);

}  // namespace weft::engine
