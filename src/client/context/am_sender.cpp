#include "client/context/am_sender.hpp"

#include <algorithm>

#include "base/random.hpp"

namespace weft::client {
namespace {

// Bounds the buffers that a peer which has stopped can tie up.
constexpr uint32_t kMostInFlight = 32;

}  // namespace

AmSender::AmSender(const OpenDomain& domain, ConstBytes own_address, FrameIo& frames,
                   RequestPool& requests, RouteTable& routes)
    : hello_(sizeof(uint64_t) + own_address.size()),
      largest_payload_(FrameIo::largest_payload(domain)),
      delivery_proves_life_(domain.is_weft()),
      frames_(frames),
      requests_(requests),
      routes_(routes) {
  copy_bytes(&hello_[sizeof(uint64_t)], own_address.data(), own_address.size());
}

ConstBytes AmSender::hello_for(const PeerRoute& route) {
  store(hello_.data(), route.record->address.transport);
  return hello_;
}

void AmSender::start(RequestState& message) {
  PeerRoute& route = *message.route;
  if (!sending_.holds(route)) sending_.push_back(route);
  if (!route.waiting_messages.empty() || !advance(message)) [[unlikely]] {
    route.waiting_messages.push_back(message);
    routes_.note_backlog(route);
  }
}

void AmSender::retry(PeerRoute& route) {
  while (!route.waiting_messages.empty() && advance(route.waiting_messages.front())) {
  }
}

[[gnu::always_inline]] inline bool AmSender::advance(RequestState& message) {
  PeerRoute& route = *message.route;
  if (!route.stream.hello_sent && !send_hello(route)) [[unlikely]]
    return false;
  const bool gone =
      message.size <= largest_payload_
          ? send_numbered(route, AmOpcode::kWhole, &message, {message.data, message.size}, true)
          : send_parts(message);
  if (!gone) [[unlikely]]
    return false;
  message.end_sequence = route.stream.sent;
  message.unlink();
  route.sent_messages.push_back(message);
  return true;
}

[[gnu::noinline]] bool AmSender::send_hello(PeerRoute& route) {
  if (route.stream.id == 0) {
    const uint64_t id = random_u64() | uint64_t{1} << 63;
    streams_.emplace(id, &route);
    route.stream.id = id;
  }
  route.stream.hello_sent =
      send_numbered(route, AmOpcode::kHello, nullptr, hello_for(route), false);
  return route.stream.hello_sent;
}

[[gnu::noinline]] bool AmSender::send_parts(RequestState& message) {
  PeerRoute& route = *message.route;
  const uint64_t total = message.size;
  message.begun =
      message.begun || send_numbered(route, AmOpcode::kBegin, &message, bytes_of(total), false);
  while (message.begun && message.progress < total) {
    const size_t size = std::min<size_t>(total - message.progress, largest_payload_);
    if (!send_numbered(route, AmOpcode::kPart, &message, {message.data + message.progress, size},
                       message.progress + size == total)) {
      return false;
    }
    message.progress += size;
  }
  return message.begun;
}

[[gnu::always_inline]] inline bool AmSender::send_numbered(PeerRoute& route, AmOpcode kind,
                                                           const RequestState* message,
                                                           ConstBytes payload, bool is_last) {
  PeerRoute::Stream& stream = route.stream;
  if (stream.sent - stream.confirmed >= kFrameWindow || stream.in_flight >= kMostInFlight ||
      stream.error != 0) [[unlikely]] {
    return false;
  }
  const bool awaited = is_last && message->type == RequestType::kSend;
  const AmHeader header{.stream = stream.id,
                        .sequence = stream.sent,
                        .handler = message != nullptr ? message->handler : uint16_t{0},
                        .kind = kind,
                        .confirm_at_once = awaited};
  if (const int result = frames_.send(route, header, payload, true)) [[unlikely]] {
    if (result != -FI_EAGAIN) stream.error = -result;
    return false;
  }
  ++stream.sent;
  if (awaited) stream.asked = stream.sent;
  return true;
}

void AmSender::ask_to_confirm(PeerRoute& route) {
  PeerRoute::Stream& stream = route.stream;
  // While more is waiting to go, the window brings confirmations by itself.
  if (route.sent_messages.empty() || !route.waiting_messages.empty() ||
      stream.asked == stream.sent) {
    return;
  }
  stream.asked = stream.sent;
  frames_.send_control(route, {stream.id, stream.sent, 0, AmOpcode::kAsk});
}

void AmSender::ask_all_to_confirm() {
  for (PeerRoute& route : sending_) {
    if (route.has_messages()) {
      ask_to_confirm(route);
    } else {
      sending_.remove(route);
    }
  }
}

void AmSender::on_answer(const AmHeader& header) {
  const auto found = streams_.find(header.stream);
  if (found == streams_.end()) return;
  PeerRoute& route = *found->second;
  PeerRoute::Stream& stream = route.stream;
  if (header.kind == AmOpcode::kReplaced) {
    return fail_all(route, Code::kPeerLost,
                    "the peer has gone, and another transport has its port");
  }
  if (header.kind == AmOpcode::kBroken) {
    return fail_all(route, Code::kPeerLost, "the connection lost a message");
  }
  const uint32_t before = stream.confirmed;
  const uint32_t gained = header.sequence - before;
  if (gained > stream.sent - before) return;
  route.heard = true;
  stream.confirmed = header.sequence;

  for (RequestState& message : route.sent_messages) {
    if (message.end_sequence - before > gained) break;
    const bool is_meant = message.end_sequence == header.sequence;
    if (is_meant && header.kind == AmOpcode::kNoHandler) {
      requests_.finish(message, Code::kUnknownHandler, "the peer has no handler with that id");
    } else if (is_meant && header.kind == AmOpcode::kNoMemory) {
      requests_.finish(message, Code::kNoResources, "the peer has no memory for a message so long");
    } else if (is_meant && header.kind == AmOpcode::kThrew) {
      requests_.finish(message, Code::kHandlerFailed, "the peer's handler threw an exception");
    } else {
      requests_.finish(message);
    }
  }
  if (header.kind == AmOpcode::kRestart) restart(route);
}

void AmSender::restart(PeerRoute& route) {
  forget_stream(route);
  route.sent_messages.splice(route.waiting_messages);
  route.waiting_messages.splice(route.sent_messages);
  for (RequestState& message : route.waiting_messages) {
    message.begun = false;
    message.progress = 0;
  }
  routes_.note_backlog(route);
}

void AmSender::frame_sent(uint64_t stream, int error) {
  const auto found = streams_.find(stream);
  if (found == streams_.end()) return;
  PeerRoute& route = *found->second;
  --route.stream.in_flight;
  if (error != 0) {
    route.stream.error = error;
  } else if (delivery_proves_life_) {
    route.heard = true;
  }
}

void AmSender::probe(PeerRoute& route) {
  const PeerRoute::Stream& stream = route.stream;
  if (!route.has_messages() || !stream.hello_sent || stream.in_flight != 0) return;
  const int result = frames_.send_from_buffer(route, {stream.id, stream.sent, 0, AmOpcode::kProbe},
                                              hello_for(route), true,
                                              delivery_proves_life_ ? FI_DELIVERY_COMPLETE : 0);
  if (result != 0 && result != -FI_EAGAIN) route.stream.error = -result;
}

void AmSender::fail_all(PeerRoute& route, Code code, std::string_view reason) {
  for (RequestState& message : route.sent_messages) requests_.finish(message, code, reason);
  for (RequestState& message : route.waiting_messages) requests_.finish(message, code, reason);
  forget_stream(route);
}

void AmSender::close(PeerRoute& route) {
  if (route.stream.hello_sent) {
    frames_.send_control(route, {route.stream.id, route.stream.sent, 0, AmOpcode::kClose});
  }
  forget_stream(route);
}

void AmSender::forget_stream(PeerRoute& route) {
  streams_.erase(route.stream.id);
  route.stream = {};
}

}  // namespace weft::client
