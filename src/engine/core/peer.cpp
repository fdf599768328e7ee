#include "engine/core/peer.hpp"

namespace weft::engine {

Peer::Peer(Commons& commons, const wire::Name& name, Peer* origin)
    : commons_(commons), origin_(origin), name_(name) {
  commons_.unused().push_back(*this);
}

void Peer::set_state(State state) {
  if (connected()) --origin().open_contexts_;
  state_ = state;
  if (connected()) ++origin().open_contexts_;
  self_ = PeerRef(state == State::kClosed ? nullptr : this);
}

void Peer::use_channel(link::Channel* channel, const link::LinkTraits* traits) {
  channel_ = channel;
  traits_ = traits;
  if (channel != nullptr) channel->owner = this;
}

void Peer::open(uint32_t rank) {
  set_state(State::kReplaying);
  origin().died_ = closed_ = false;
  traffic_.link = traits_->name;
  rank_ = rank;
  end_reconnect();
}

Reconnect& Peer::begin_reconnect(ReconnectTimers& timers) {
  if (!reconnect_) reconnect_ = std::make_unique<Reconnect>(*this, timers, commons_.environment());
  return *reconnect_;
}

void Peer::end_reconnect() {
  reconnect_.reset();
  retain(false);
}

bool Peer::try_mark_dead() {
  if (open_contexts_ == 0) died_ = true;
  return open_contexts_ == 0;
}

void Peer::drop_channel() {
  if (connected()) ++generation_;
  set_state(State::kClosed);
  channel_ = nullptr;
  flow_.on_channel_ended();
  ListNode<Backlogged>::unlink();
}

bool Peer::abort_exchanges(const Failure& failure) {
  bool had_data = false;
  while (Exchange* exchange = exchanges_.pop_front()) {
    had_data |= exchange->carries_data();
    exchange->abort(failure);
  }
  return had_data;
}

void Peer::give_up_session() {
  session_.give_up();
  controls_ = {};
  allowed_ = throttle_ = wire::Throttle::kAnything;
  throttle_due_ = false;
  ListNode<Throttled>::unlink();
}

void Peer::attach(Exchange& exchange) {
  exchanges_.push_back(exchange);
}

void Peer::begin_inflow(Exchange& transfer, ConstBytes first) {
  inflow_ = &transfer;
  transfer.on_data(0, first);
}

bool Peer::undelivered() const {
  if (connected() && (state_ != State::kOpen || !controls_.empty() || !channel_->drained()))
    return true;
  if (state_ == State::kDialling && (reconnect_->resuming || reconnect_->for_notice)) return true;
  for (const Exchange& exchange : exchanges_) {
    if (exchange.outlives_close()) return true;
  }
  return false;
}

bool Peer::has_unsent_data() const {
  for (const Exchange& exchange : exchanges_) {
    if (exchange.outlives_close() && exchange.has_unsent_data()) return true;
  }
  return false;
}

void Peer::take_leave() {
  if (connected()) channel_->revoke_buffers();
  const bool cut_short =
      !operations_.empty() && operations_.front().begun() && !operations_.front().outlives_close();
  // The peer must hear of what is dropped ahead of something that it will still get.
  bool followed = false;
  bool drops_data = false;
  for (Exchange* queued = operations_.empty() ? nullptr : &operations_.back(); queued != nullptr;
       queued = operations_.before(*queued)) {
    if (queued->outlives_close()) {
      followed |= queued->carries_data();
    } else if (followed && !queued->withdraw()) {
      drops_data = true;
    }
  }
  for (Exchange& exchange : exchanges_) {
    if (!exchange.outlives_close()) exchange.abort({});
  }
  if (exchanges_.empty()) return;
  if (drops_data) controls_.push_back({{wire::Opcode::kLost}});
  send_control({.header = {wire::Opcode::kLeaving}, .value = cut_short ? 1U : 0U});
  pump_at_next_poll();
}

Failure Peer::closed_failure() const {
  return {FI_ECONNRESET, ErrorText::format("peer {}: it closed its endpoint", name_)};
}

}  // namespace weft::engine
