#include "engine/peer.hpp"

#include <algorithm>

#include "engine/exchange.hpp"

namespace weft::engine {
namespace {

// A long transfer gives way to other peers, and to the caller, after this much.
constexpr size_t kTurn = 1 * kMiB;

// A frame with less payload than this is not worth its header.
constexpr size_t kLeastPayload = 256;

}  // namespace

Peer::Peer(Commons& commons, const wire::Name& name, Peer* origin)
    : commons_(commons), origin_(origin), name_(name) {
  commons_.unused.push_back(*this);
}

Peer::~Peer() {
  commons_.departed.add(traffic);
}

void Peer::set_state(State state) {
  if (state_ == State::kOpen) --origin().open_contexts;
  if (state == State::kOpen) ++origin().open_contexts;
  state_ = state;
  self_ = PeerRef(state == State::kClosed ? nullptr : this);
}

void Peer::start_dialling() {
  set_state(State::kDialling);
}

void Peer::use_channel(link::Channel* channel, const link::Traits* traits) {
  channel_ = channel;
  traits_ = traits;
  if (channel != nullptr) channel->owner = this;
}

void Peer::open() {
  set_state(State::kOpen);
  origin().died = false;
  traffic.link = traits_->name;
  dial.reset();
  ListNode<Dialling>::unlink();
}

void Peer::reset(const Failure& failure) {
  set_state(State::kClosed);
  channel_ = nullptr;
  while (Exchange* exchange = exchanges_.pop_front()) exchange->abort(failure);
  controls_ = {};
  next_sequence_ = 0;
  sequencer = Sequencer();
  throttled = false;
  dial.reset();
  ListNode<Backlogged>::unlink();
  ListNode<Dialling>::unlink();
  ListNode<Throttled>::unlink();
}

void Peer::attach(Exchange& exchange) {
  exchanges_.push_back(exchange);
}

bool Peer::undelivered() const {
  if (!controls_.empty() || (state_ == State::kOpen && !channel_->drained())) return true;
  for (const Exchange& exchange : exchanges_) {
    if (exchange.outlives_close()) return true;
  }
  return false;
}

void Peer::take_leave() {
  if (state_ == State::kOpen) channel_->revoke_windows();
  const bool cut_short =
      !operations_.empty() && operations_.front().begun() && !operations_.front().outlives_close();
  for (Exchange& exchange : exchanges_) {
    if (!exchange.outlives_close()) exchange.abort({});
  }
  if (exchanges_.empty()) return;
  send_control({.header = {wire::Opcode::kLeaving}, .value = cut_short ? 1U : 0U});
  pump_at_next_poll();
}

Failure Peer::closed_failure() const {
  return {FI_ECONNRESET, "peer " + name_.text() + ": it closed its endpoint"};
}

void Peer::send_control(const wire::ControlFrame& frame) {
  if (state_ != State::kOpen) return;
  if (controls_.empty() && write_control(frame)) return push();
  controls_.push_back(frame);
}

void Peer::send_operation(Exchange& exchange) {
  const bool first = operations_.empty();
  operations_.push_back(exchange);
  if (first) pump();
}

void Peer::send_bulk(Exchange& exchange) {
  if (List<Exchange, Queued>::holds(exchange)) return pump_at_next_poll();
  const bool first = bulk_.empty();
  bulk_.push_back(exchange);
  if (first) pump();
}

void Peer::send_bulk_at_next_poll(Exchange& exchange) {
  bulk_.push_back(exchange);
  pump_at_next_poll();
}

void Peer::pump() {
  if (state_ != State::kOpen) return;
  turn_left_ = kTurn;
  while (!controls_.empty() && write_control(controls_.front())) {
    controls_.pop_front();
    if (controls_.empty()) controls_ = {};  // a backlog is rare, and its room would stay for ever
  }
  if (controls_.empty()) {
    bulk_first_ = !bulk_first_;
    pump(bulk_first_ ? bulk_ : operations_);
    pump(bulk_first_ ? operations_ : bulk_);
  }
  push();
}

void Peer::pump(List<Exchange, Queued>& queue) {
  while (!queue.empty() && queue.front().transmit()) queue.pop_front()->on_transmitted();
}

void Peer::pump_at_next_poll() {
  if (!List<Peer, Backlogged>::holds(*this)) commons_.backlog.push_back(*this);
}

bool Peer::write_control(wire::ControlFrame frame) {
  const Bytes room = channel_->reserve(sizeof frame, sizeof frame);
  if (room.empty()) return false;
  if (wire::is_sequenced(frame.header.opcode)) frame.header = next_header(frame.header.opcode);
  store(room.data(), frame);
  commit(sizeof frame);
  return true;
}

size_t Peer::take_turn(size_t wanted) {
  if (turn_left_ == 0) {
    pump_at_next_poll();
    return 0;
  }
  const size_t size = std::min(wanted, kTurn);
  turn_left_ -= std::min(turn_left_, size);
  return size;
}

Bytes Peer::reserve(size_t head, size_t payload) {
  if (turn_left_ == 0) {
    pump_at_next_poll();
    return {};
  }
  const Bytes room = channel_->reserve(head + std::min(payload, kLeastPayload), head + payload);
  turn_left_ -= std::min(turn_left_, room.size());
  return room;
}

bool Peer::write_payload(Exchange& sender, wire::Token token, memory::Segments source,
                         size_t& offset, size_t end) {
  while (offset < end) {
    const Bytes room = reserve(sizeof(wire::DataFrame), end - offset);
    if (room.empty()) return false;
    // First what may fail, so that no sequence number is lost.
    const Bytes payload = room.subspan(sizeof(wire::DataFrame));
    sender.staging.gather(source, offset, payload, end);
    const wire::FrameHeader header = token == 0
                                         ? next_header(wire::Opcode::kMore)
                                         : wire::FrameHeader{wire::Opcode::kData, 0, 0, token};
    store(room.data(), wire::DataFrame{header, offset});
    commit(room.size());
    offset += payload.size();
  }
  return true;
}

}  // namespace weft::engine
