#include "client/context/am_receiver.hpp"

namespace weft::client {
namespace {

constexpr Duration kHelloTimeout = 10s;
constexpr Duration kBetweenPings = 500ms;

struct HandlerMessage : Message {
  HandlerMessage(Peer source, ConstBytes data) : Message(source, data) {}
};

}  // namespace

void AmReceiver::set_handler(HandlerId id, Handler handler) {
  if (id >= handlers_.size()) handlers_.resize(id + 1);
  auto fresh = handler ? std::make_unique<Handler>(std::move(handler)) : nullptr;
  std::unique_ptr<Handler> old = std::exchange(handlers_[id], std::move(fresh));
  if (old != nullptr && old.get() == running_) replaced_while_running_ = std::move(old);
}

void AmReceiver::on_frame(const AmHeader& header, ConstBytes payload) {
  if (header.kind != AmOpcode::kHello && header.kind <= AmOpcode::kPart) [[likely]] {
    RxStream* stream = find(header.stream);
    return on_numbered(stream != nullptr ? *stream : find_or_add(header.stream), header, payload);
  }
  if (header.kind == AmOpcode::kHello || header.kind == AmOpcode::kProbe) {
    return on_hello(header, payload);
  }
  RxStream* stream = find(header.stream);
  if (stream == nullptr) return;
  if (header.kind == AmOpcode::kClose) return end(*stream, std::nullopt);
  stream->wanted = header.sequence;
  if (stream->next == stream->wanted) confirm_soon(*stream);
}

inline AmReceiver::RxStream* AmReceiver::find(uint64_t id) {
  if (latest_ != nullptr && latest_->id == id) [[likely]]
    return latest_;
  const auto found = streams_.find(id);
  latest_ = found != streams_.end() ? found->second.get() : nullptr;
  return latest_;
}

[[gnu::noinline]] AmReceiver::RxStream& AmReceiver::find_or_add(uint64_t id) {
  if (RxStream* known = find(id)) return *known;
  auto stream = std::make_unique<RxStream>();
  stream->id = id;
  return *streams_.emplace(id, std::move(stream)).first->second;
}

inline void AmReceiver::on_numbered(RxStream& stream, const AmHeader& header, ConstBytes payload) {
  if (stream.route != nullptr && stream.route->removed()) [[unlikely]]
    return end(stream, AmOpcode::kRestart);
  if (header.sequence != stream.next) [[unlikely]]
    return keep_early(stream, header, payload);
  consume(stream, header, payload);
  while (!stream.early.empty() && stream.route != nullptr) [[unlikely]] {
      if (stream.route->removed()) return end(stream, AmOpcode::kRestart);
      const auto kept = stream.early.extract(stream.next);
      if (kept.empty()) return;
      const ConstBytes frame = kept.mapped();
      consume(stream, load<AmHeader>(frame.data()), frame.subspan(sizeof header));
    }
}

[[gnu::noinline]] void AmReceiver::keep_early(RxStream& stream, const AmHeader& header,
                                              ConstBytes payload) {
  if (header.sequence - stream.next >= kFrameWindow) return;
  std::vector<std::byte> frame(sizeof header + payload.size());
  copy_bytes(store(frame.data(), header), payload.data(), payload.size());
  stream.early.emplace(header.sequence, std::move(frame));
}

[[gnu::always_inline]] inline void AmReceiver::consume(RxStream& stream, const AmHeader& header,
                                                       ConstBytes payload) {
  if (stream.route == nullptr) [[unlikely]] {
    if (header.kind == AmOpcode::kHello) find_sender(stream, payload);
    if (stream.route == nullptr) return;
  }
  ++stream.next;
  if (header.kind == AmOpcode::kWhole) [[likely]] {
    deliver(stream, header.handler, payload);
  } else if (header.kind != AmOpcode::kHello) {
    join(stream, header, payload);
  }
  if (header.confirm_at_once != 0 || stream.next == stream.wanted ||
      stream.next - stream.confirmed >= kConfirmEvery) {
    confirm_soon(stream);
  }
}

[[gnu::noinline]] void AmReceiver::join(RxStream& stream, const AmHeader& header,
                                        ConstBytes payload) {
  if (header.kind == AmOpcode::kBegin) {
    if (payload.size() != sizeof(uint64_t)) return;
    stream.joined_size = stream.missing = load<uint64_t>(payload.data());
    stream.joined.reset(new (std::nothrow) std::byte[stream.joined_size]);
    return;
  }
  if (payload.empty() || payload.size() > stream.missing) return;
  if (stream.joined != nullptr) {
    std::memcpy(&stream.joined[stream.joined_size - stream.missing], payload.data(),
                payload.size());
  }
  stream.missing -= payload.size();
  if (stream.missing != 0) return;
  if (stream.joined == nullptr) return answer(stream, AmOpcode::kNoMemory);
  deliver(stream, header.handler, {stream.joined.get(), stream.joined_size});
  stream.joined.reset();
}

[[gnu::always_inline]] inline void AmReceiver::deliver(RxStream& stream, HandlerId id,
                                                       ConstBytes data) {
  running_ = id < handlers_.size() ? handlers_[id].get() : nullptr;
  if (running_ == nullptr) [[unlikely]]
    return answer(stream, AmOpcode::kNoHandler);
  if (stream.holds_sender) [[unlikely]]
    reveal_sender(stream);
  ++handled_;
  bool threw = false;
  try {
    (*running_)(HandlerMessage(stream.route->peer, data));
  } catch (...) {
    exceptions_.keep_current();
    threw = true;
  }
  running_ = nullptr;
  replaced_while_running_.reset();
  if (threw) [[unlikely]]
    answer(stream, AmOpcode::kThrew);
}

[[gnu::noinline]] void AmReceiver::on_hello(const AmHeader& header, ConstBytes payload) {
  if (payload.size() < sizeof transport_) return;
  const ConstBytes address = payload.subspan(sizeof transport_);
  RxStream& stream = find_or_add(header.stream);
  if (load<uint64_t>(payload.data()) != transport_) {
    if (stream.route == nullptr) find_sender(stream, address);
    return end(stream, AmOpcode::kReplaced);
  }
  if (header.kind == AmOpcode::kProbe) return on_probe(header, address);
  on_numbered(stream, header, address);
}

// A probe follows its stream's frames by a good while. If two probes in a row miss the same frame,
// that was lost with a connection.
void AmReceiver::on_probe(const AmHeader& header, ConstBytes address) {
  RxStream& stream = find_or_add(header.stream);
  if (stream.next == header.sequence) return confirm_soon(stream);
  if (stream.stuck_at != stream.next) {
    stream.stuck_at = stream.next;
    stream.wanted = header.sequence;
    return;
  }
  if (stream.route == nullptr) find_sender(stream, address);
  end(stream, AmOpcode::kBroken);
}

// On failure the route stays null, and the program gets the exception unless the address is bad.
void AmReceiver::find_sender(RxStream& stream, ConstBytes address) {
  Peer sender;
  try {
    sender = routes_.peers().hold_sender(address);
    stream.route = &routes_.to(sender);
    stream.holds_sender = true;
  } catch (const std::exception& failure) {
    routes_.peers().release_sender(sender, false);
    const auto* ours = dynamic_cast<const Exception*>(&failure);
    if (ours == nullptr || ours->code() != Code::kBadAddress) exceptions_.keep_current();
  }
}

[[gnu::noinline]] void AmReceiver::reveal_sender(RxStream& stream) {
  stream.holds_sender = false;
  routes_.peers().release_sender(stream.route->peer, true);
}

void AmReceiver::confirm_soon(RxStream& stream) {
  if (!to_confirm_.holds(stream)) to_confirm_.push_back(stream);
}

void AmReceiver::answer(RxStream& stream, AmOpcode kind) {
  if (stream.route == nullptr) return;
  stream.confirmed = stream.next;
  frames_.send_control(*stream.route, {stream.id, stream.next, 0, kind});
}

void AmReceiver::end(RxStream& stream, std::optional<AmOpcode> final_answer) {
  if (final_answer) answer(stream, *final_answer);
  if (stream.holds_sender) routes_.peers().release_sender(stream.route->peer, false);
  latest_ = nullptr;
  const uint64_t id = stream.id;
  streams_.erase(id);
}

void AmReceiver::confirm_everything() {
  for (const auto& [id, stream] : streams_) {
    if (stream->confirmed != stream->next) answer(*stream, AmOpcode::kConfirm);
  }
}

// A false alarm loses nothing: a sender that was only slow is told to send the rest again.
bool AmReceiver::abandoned(RxStream& stream, Duration elapsed) {
  const bool moved = std::exchange(stream.next_at_sweep, stream.next) != stream.next;
  const bool holds_something = stream.route == nullptr || stream.holds_sender ||
                               stream.missing != 0 || !stream.early.empty();
  stream.stalled = moved || !holds_something ? Duration() : stream.stalled + elapsed;
  if (stream.route == nullptr) return stream.stalled > kHelloTimeout;
  if (stream.route->removed()) return true;
  if (!delivery_proves_life_) return peer_timeout_ != Duration() && stream.stalled >= peer_timeout_;
  if (stream.stalled < kBetweenPings || stream.pinged) return false;
  const int result = frames_.send_from_buffer(
      *stream.route, {stream.id, stream.next, 0, AmOpcode::kPing}, {}, false, FI_DELIVERY_COMPLETE);
  stream.pinged = result == 0;
  return code_of(-result) == Code::kPeerLost;
}

void AmReceiver::ping_sent(uint64_t id, int error) {
  RxStream* stream = find(id);
  if (stream == nullptr) return;
  if (error != 0) return end(*stream, AmOpcode::kRestart);
  stream->pinged = false;
  stream->stalled = {};
}

void AmReceiver::sweep(Duration elapsed) {
  std::vector<RxStream*> over;
  for (const auto& [id, stream] : streams_) {
    if (abandoned(*stream, elapsed)) over.push_back(stream.get());
  }
  for (RxStream* stream : over) end(*stream, AmOpcode::kRestart);
}

}  // namespace weft::client
