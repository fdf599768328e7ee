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
    RxStream* flow = find(header.stream);
    return on_numbered(flow != nullptr ? *flow : find_or_add(header.stream), header, payload);
  }
  if (header.kind == AmOpcode::kHello || header.kind == AmOpcode::kProbe) {
    return on_hello(header, payload);
  }
  RxStream* flow = find(header.stream);
  if (flow == nullptr) return;
  if (header.kind == AmOpcode::kClose) return end(*flow, std::nullopt);
  flow->wanted = header.sequence;
  if (flow->next == flow->wanted) confirm_soon(*flow);
}

inline AmReceiver::RxStream* AmReceiver::find(uint64_t stream) {
  if (latest_ != nullptr && latest_->id == stream) [[likely]]
    return latest_;
  const auto found = flows_.find(stream);
  latest_ = found != flows_.end() ? found->second.get() : nullptr;
  return latest_;
}

[[gnu::noinline]] AmReceiver::RxStream& AmReceiver::find_or_add(uint64_t stream) {
  if (RxStream* known = find(stream)) return *known;
  auto flow = std::make_unique<RxStream>();
  flow->id = stream;
  return *flows_.emplace(stream, std::move(flow)).first->second;
}

inline void AmReceiver::on_numbered(RxStream& flow, const AmHeader& header, ConstBytes payload) {
  if (flow.route != nullptr && flow.route->removed()) [[unlikely]]
    return end(flow, AmOpcode::kRestart);
  if (header.sequence != flow.next) [[unlikely]]
    return keep_early(flow, header, payload);
  consume(flow, header, payload);
  while (!flow.early.empty() && flow.route != nullptr) [[unlikely]] {
      if (flow.route->removed()) return end(flow, AmOpcode::kRestart);
      const auto kept = flow.early.extract(flow.next);
      if (kept.empty()) return;
      const ConstBytes frame = kept.mapped();
      consume(flow, load<AmHeader>(frame.data()), frame.subspan(sizeof header));
    }
}

[[gnu::noinline]] void AmReceiver::keep_early(RxStream& flow, const AmHeader& header,
                                              ConstBytes payload) {
  if (header.sequence - flow.next >= kFrameWindow) return;
  std::vector<std::byte> frame(sizeof header + payload.size());
  copy_bytes(store(frame.data(), header), payload.data(), payload.size());
  flow.early.emplace(header.sequence, std::move(frame));
}

[[gnu::always_inline]] inline void AmReceiver::consume(RxStream& flow, const AmHeader& header,
                                                       ConstBytes payload) {
  if (flow.route == nullptr) [[unlikely]] {
    if (header.kind == AmOpcode::kHello) find_sender(flow, payload);
    if (flow.route == nullptr) return;
  }
  ++flow.next;
  if (header.kind == AmOpcode::kWhole) [[likely]] {
    deliver(flow, header.handler, payload);
  } else if (header.kind != AmOpcode::kHello) {
    join(flow, header, payload);
  }
  if (header.confirm_at_once != 0 || flow.next == flow.wanted ||
      flow.next - flow.confirmed >= kConfirmEvery) {
    confirm_soon(flow);
  }
}

[[gnu::noinline]] void AmReceiver::join(RxStream& flow, const AmHeader& header,
                                        ConstBytes payload) {
  if (header.kind == AmOpcode::kBegin) {
    if (payload.size() != sizeof(uint64_t)) return;
    flow.joined_size = flow.missing = load<uint64_t>(payload.data());
    flow.joined.reset(new (std::nothrow) std::byte[flow.joined_size]);
    return;
  }
  if (payload.empty() || payload.size() > flow.missing) return;
  if (flow.joined != nullptr) {
    std::memcpy(&flow.joined[flow.joined_size - flow.missing], payload.data(), payload.size());
  }
  flow.missing -= payload.size();
  if (flow.missing != 0) return;
  if (flow.joined == nullptr) return answer(flow, AmOpcode::kNoMemory);
  deliver(flow, header.handler, {flow.joined.get(), flow.joined_size});
  flow.joined.reset();
}

[[gnu::always_inline]] inline void AmReceiver::deliver(RxStream& flow, HandlerId id,
                                                       ConstBytes data) {
  running_ = id < handlers_.size() ? handlers_[id].get() : nullptr;
  if (running_ == nullptr) [[unlikely]]
    return answer(flow, AmOpcode::kNoHandler);
  if (flow.holds_sender) [[unlikely]]
    reveal_sender(flow);
  ++handled_;
  bool threw = false;
  try {
    (*running_)(HandlerMessage(flow.route->peer, data));
  } catch (...) {
    exceptions_.keep_current();
    threw = true;
  }
  running_ = nullptr;
  replaced_while_running_.reset();
  if (threw) [[unlikely]]
    answer(flow, AmOpcode::kThrew);
}

[[gnu::noinline]] void AmReceiver::on_hello(const AmHeader& header, ConstBytes payload) {
  if (payload.size() < sizeof transport_) return;
  const ConstBytes address = payload.subspan(sizeof transport_);
  RxStream& flow = find_or_add(header.stream);
  if (load<uint64_t>(payload.data()) != transport_) {
    if (flow.route == nullptr) find_sender(flow, address);
    return end(flow, AmOpcode::kReplaced);
  }
  if (header.kind == AmOpcode::kProbe) return on_probe(header, address);
  on_numbered(flow, header, address);
}

// A probe follows its stream's frames by a good while. If two probes in a row miss the same frame,
// that was lost with a connection.
void AmReceiver::on_probe(const AmHeader& header, ConstBytes address) {
  RxStream& flow = find_or_add(header.stream);
  if (flow.next == header.sequence) return confirm_soon(flow);
  if (flow.stuck_at != flow.next) {
    flow.stuck_at = flow.next;
    flow.wanted = header.sequence;
    return;
  }
  if (flow.route == nullptr) find_sender(flow, address);
  end(flow, AmOpcode::kBroken);
}

// On failure the route stays null, and the program gets the exception unless the address is bad.
void AmReceiver::find_sender(RxStream& flow, ConstBytes address) {
  Peer sender;
  try {
    sender = routes_.peers().hold_sender(address);
    flow.route = &routes_.to(sender);
    flow.holds_sender = true;
  } catch (const std::exception& failure) {
    routes_.peers().release_sender(sender, false);
    const auto* ours = dynamic_cast<const Exception*>(&failure);
    if (ours == nullptr || ours->code() != Code::kBadAddress) exceptions_.keep_current();
  }
}

[[gnu::noinline]] void AmReceiver::reveal_sender(RxStream& flow) {
  flow.holds_sender = false;
  routes_.peers().release_sender(flow.route->peer, true);
}

void AmReceiver::confirm_soon(RxStream& flow) {
  if (!to_confirm_.holds(flow)) to_confirm_.push_back(flow);
}

void AmReceiver::answer(RxStream& flow, AmOpcode kind) {
  if (flow.route == nullptr) return;
  flow.confirmed = flow.next;
  frames_.send_control(*flow.route, {flow.id, flow.next, 0, kind});
}

void AmReceiver::end(RxStream& flow, std::optional<AmOpcode> final_answer) {
  if (final_answer) answer(flow, *final_answer);
  if (flow.holds_sender) routes_.peers().release_sender(flow.route->peer, false);
  latest_ = nullptr;
  const uint64_t id = flow.id;
  flows_.erase(id);
}

void AmReceiver::confirm_everything() {
  for (const auto& [id, flow] : flows_) {
    if (flow->confirmed != flow->next) answer(*flow, AmOpcode::kConfirm);
  }
}

// A false alarm loses nothing: a sender that was only slow is told to send the rest again.
bool AmReceiver::abandoned(RxStream& flow, Duration elapsed) {
  const bool moved = std::exchange(flow.next_at_sweep, flow.next) != flow.next;
  const bool holds_something =
      flow.route == nullptr || flow.holds_sender || flow.missing != 0 || !flow.early.empty();
  flow.stalled = moved || !holds_something ? Duration() : flow.stalled + elapsed;
  if (flow.route == nullptr) return flow.stalled > kHelloTimeout;
  if (flow.route->removed()) return true;
  if (!delivery_proves_life_) return peer_timeout_ != Duration() && flow.stalled >= peer_timeout_;
  if (flow.stalled < kBetweenPings || flow.pinged) return false;
  const int result = frames_.send_from_buffer(*flow.route, {flow.id, flow.next, 0, AmOpcode::kPing},
                                              {}, false, FI_DELIVERY_COMPLETE);
  flow.pinged = result == 0;
  return code_of(-result) == Code::kPeerLost;
}

void AmReceiver::ping_sent(uint64_t stream, int error) {
  RxStream* flow = find(stream);
  if (flow == nullptr) return;
  if (error != 0) return end(*flow, AmOpcode::kRestart);
  flow->pinged = false;
  flow->stalled = {};
}

void AmReceiver::sweep(Duration elapsed) {
  std::vector<RxStream*> over;
  for (const auto& [id, flow] : flows_) {
    if (abandoned(*flow, elapsed)) over.push_back(flow.get());
  }
  for (RxStream* flow : over) end(*flow, AmOpcode::kRestart);
}

}  // namespace weft::client
