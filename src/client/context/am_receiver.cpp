#include "client/context/am_receiver.hpp"

namespace weft::client {
namespace {

constexpr Duration kLongestNameless = 10s;
constexpr Duration kBetweenPings = 500ms;

struct ReceivedMessage : Message {
  ReceivedMessage(Peer source, ConstBytes data) : Message(source, data) {}
};

}  // namespace

void Inbox::set_handler(HandlerId id, Handler handler) {
  if (id >= handlers_.size()) handlers_.resize(id + 1);
  auto fresh = handler ? std::make_unique<Handler>(std::move(handler)) : nullptr;
  std::unique_ptr<Handler> old = std::exchange(handlers_[id], std::move(fresh));
  if (old != nullptr && old.get() == running_) replaced_while_running_ = std::move(old);
}

void Inbox::take(const FrameHeader& header, ConstBytes payload) {
  if (header.kind != FrameKind::kHello && header.kind <= FrameKind::kPart) [[likely]] {
    Inflow* flow = find(header.stream);
    return take_numbered(flow != nullptr ? *flow : find_or_add(header.stream), header, payload);
  }
  if (header.kind == FrameKind::kHello || header.kind == FrameKind::kProbe) {
    return take_greeting(header, payload);
  }
  Inflow* flow = find(header.stream);
  if (flow == nullptr) return;
  if (header.kind == FrameKind::kClose) return end(*flow, std::nullopt);
  flow->wanted = header.sequence;
  if (flow->next == flow->wanted) owe(*flow);
}

inline Inbox::Inflow* Inbox::find(uint64_t stream) {
  if (latest_ != nullptr && latest_->id == stream) [[likely]]
    return latest_;
  const auto found = flows_.find(stream);
  latest_ = found != flows_.end() ? found->second.get() : nullptr;
  return latest_;
}

[[gnu::noinline]] Inbox::Inflow& Inbox::find_or_add(uint64_t stream) {
  if (Inflow* known = find(stream)) return *known;
  auto flow = std::make_unique<Inflow>();
  flow->id = stream;
  return *flows_.emplace(stream, std::move(flow)).first->second;
}

inline void Inbox::take_numbered(Inflow& flow, const FrameHeader& header, ConstBytes payload) {
  if (flow.route != nullptr && flow.route->removed()) [[unlikely]]
    return end(flow, FrameKind::kRestart);
  if (header.sequence != flow.next) [[unlikely]]
    return keep_early(flow, header, payload);
  consume(flow, header, payload);
  while (!flow.early.empty() && flow.route != nullptr) [[unlikely]] {
      if (flow.route->removed()) return end(flow, FrameKind::kRestart);
      const auto kept = flow.early.extract(flow.next);
      if (kept.empty()) return;
      const ConstBytes frame = kept.mapped();
      consume(flow, load<FrameHeader>(frame.data()), frame.subspan(sizeof header));
    }
}

[[gnu::noinline]] void Inbox::keep_early(Inflow& flow, const FrameHeader& header,
                                         ConstBytes payload) {
  if (header.sequence - flow.next >= kFrameWindow) return;
  std::vector<std::byte> frame(sizeof header + payload.size());
  copy_bytes(store(frame.data(), header), payload.data(), payload.size());
  flow.early.emplace(header.sequence, std::move(frame));
}

[[gnu::always_inline]] inline void Inbox::consume(Inflow& flow, const FrameHeader& header,
                                                  ConstBytes payload) {
  if (flow.route == nullptr) [[unlikely]] {
    if (header.kind == FrameKind::kHello) find_sender(flow, payload);
    if (flow.route == nullptr) return;
  }
  ++flow.next;
  if (header.kind == FrameKind::kWhole) [[likely]] {
    deliver(flow, header.handler, payload);
  } else if (header.kind != FrameKind::kHello) {
    join(flow, header, payload);
  }
  if (header.confirm_at_once != 0 || flow.next == flow.wanted ||
      flow.next - flow.confirmed >= kConfirmEvery) {
    owe(flow);
  }
}

[[gnu::noinline]] void Inbox::join(Inflow& flow, const FrameHeader& header, ConstBytes payload) {
  if (header.kind == FrameKind::kBegin) {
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
  if (flow.joined == nullptr) return answer(flow, FrameKind::kNoMemory);
  deliver(flow, header.handler, {flow.joined.get(), flow.joined_size});
  flow.joined.reset();
}

[[gnu::always_inline]] inline void Inbox::deliver(Inflow& flow, HandlerId id, ConstBytes data) {
  running_ = id < handlers_.size() ? handlers_[id].get() : nullptr;
  if (running_ == nullptr) [[unlikely]]
    return answer(flow, FrameKind::kNoHandler);
  if (flow.visiting) [[unlikely]]
    introduce(flow);
  ++handled_;
  bool threw = false;
  try {
    (*running_)(ReceivedMessage(flow.route->peer, data));
  } catch (...) {
    thrown_.keep_current();
    threw = true;
  }
  running_ = nullptr;
  replaced_while_running_.reset();
  if (threw) [[unlikely]]
    answer(flow, FrameKind::kThrew);
}

[[gnu::noinline]] void Inbox::take_greeting(const FrameHeader& header, ConstBytes payload) {
  if (payload.size() < sizeof transport_) return;
  const ConstBytes address = payload.subspan(sizeof transport_);
  Inflow& flow = find_or_add(header.stream);
  if (load<uint64_t>(payload.data()) != transport_) {
    if (flow.route == nullptr) find_sender(flow, address);
    return end(flow, FrameKind::kReplaced);
  }
  if (header.kind == FrameKind::kProbe) return take_probe(header, address);
  take_numbered(flow, header, address);
}

// A probe follows its stream's frames by a good while. If two probes in a row miss the same frame,
// that was lost with a connection.
void Inbox::take_probe(const FrameHeader& header, ConstBytes address) {
  Inflow& flow = find_or_add(header.stream);
  if (flow.next == header.sequence) return owe(flow);
  if (flow.stuck_at != flow.next) {
    flow.stuck_at = flow.next;
    flow.wanted = header.sequence;
    return;
  }
  if (flow.route == nullptr) find_sender(flow, address);
  end(flow, FrameKind::kBroken);
}

// On failure the route stays null, and the program gets the exception unless the address is bad.
void Inbox::find_sender(Inflow& flow, ConstBytes address) {
  Peer sender;
  try {
    sender = routes_.peers().visit(address);
    flow.route = &routes_.to(sender);
    flow.visiting = true;
  } catch (const std::exception& failure) {
    routes_.peers().end_visit(sender, false);
    const auto* ours = dynamic_cast<const Exception*>(&failure);
    if (ours == nullptr || ours->code() != Code::kBadAddress) thrown_.keep_current();
  }
}

[[gnu::noinline]] void Inbox::introduce(Inflow& flow) {
  flow.visiting = false;
  routes_.peers().end_visit(flow.route->peer, true);
}

void Inbox::owe(Inflow& flow) {
  if (!owing_.holds(flow)) owing_.push_back(flow);
}

void Inbox::answer(Inflow& flow, FrameKind kind) {
  if (flow.route == nullptr) return;
  flow.confirmed = flow.next;
  courier_.send_control(*flow.route, {flow.id, flow.next, 0, kind});
}

void Inbox::end(Inflow& flow, std::optional<FrameKind> last_word) {
  if (last_word) answer(flow, *last_word);
  if (flow.visiting) routes_.peers().end_visit(flow.route->peer, false);
  latest_ = nullptr;
  const uint64_t id = flow.id;
  flows_.erase(id);
}

void Inbox::confirm_everything() {
  for (const auto& [id, flow] : flows_) {
    if (flow->confirmed != flow->next) answer(*flow, FrameKind::kConfirm);
  }
}

// A false alarm loses nothing: a sender that was only slow is told to send the rest again.
bool Inbox::abandoned(Inflow& flow, Duration elapsed) {
  const bool moved = std::exchange(flow.next_at_sweep, flow.next) != flow.next;
  const bool holds_something =
      flow.route == nullptr || flow.visiting || flow.missing != 0 || !flow.early.empty();
  flow.stalled = moved || !holds_something ? Duration() : flow.stalled + elapsed;
  if (flow.route == nullptr) return flow.stalled > kLongestNameless;
  if (flow.route->removed()) return true;
  if (!delivery_proves_life_) return peer_timeout_ != Duration() && flow.stalled >= peer_timeout_;
  if (flow.stalled < kBetweenPings || flow.pinged) return false;
  const int result = courier_.send_from_buffer(
      *flow.route, {flow.id, flow.next, 0, FrameKind::kPing}, {}, false, FI_DELIVERY_COMPLETE);
  flow.pinged = result == 0;
  return code_of(-result) == Code::kPeerLost;
}

void Inbox::ping_sent(uint64_t stream, int error) {
  Inflow* flow = find(stream);
  if (flow == nullptr) return;
  if (error != 0) return end(*flow, FrameKind::kRestart);
  flow->pinged = false;
  flow->stalled = {};
}

void Inbox::sweep(Duration elapsed) {
  std::vector<Inflow*> over;
  for (const auto& [id, flow] : flows_) {
    if (abandoned(*flow, elapsed)) over.push_back(flow.get());
  }
  for (Inflow* flow : over) end(*flow, FrameKind::kRestart);
}

}  // namespace weft::client
