#include "engine/unexpected.hpp"

#include "engine/delivery.hpp"

namespace weft::engine {

Unexpected::Unexpected(Peer& sender, UnexpectedStore& store, const Envelope& envelope,
                       wire::Token sender_token)
    : Exchange(sender),
      Arrived({envelope.tag, &sender.origin()}),
      store_(store),
      envelope_(envelope),
      intake_(envelope.size),
      sender_token_(sender_token) {}

Unexpected::~Unexpected() {
  store_.release(*this, Holder::kNobody);
  payload_.give_back(store_.spares_);
  store_.refund(charged_);
}

void Unexpected::start_filling() {
  if (envelope_.size > wire::kMaxEagerPayload) wire::violation("an eager message that is too long");
  payload_.resize(envelope_.size, &store_.spares_);
  stage_ = Stage::kFilling;
  // With its own size, or a flood of tiny messages would never reach the budget.
  charged_ = static_cast<uint32_t>(sizeof *this + envelope_.size);
  store_.charge(peer(), charged_);
}

void Unexpected::on_data(uint64_t offset, ConstBytes bytes) {
  intake_.add(offset, bytes.size());
  memory::scatter(payload_.segments(), offset, bytes);
  if (!intake_.complete()) return;
  commons().reporter.make_room(FI_RECV);  // while an abort can still reach it
  if (envelope_.wants_reply()) peer().send_reply(sender_token_);
  stage_ = Stage::kWhole;
  detach();
  if (holder_ == Holder::kReceive) return hand_over();
  if (holder_ == Holder::kNobody) destroy();
}

void Unexpected::hand_over() {
  store_.receives_.put_and_finish(placement_, peer(), envelope_, payload_.bytes(), loss_.get());
  destroy();
}

// The sender has let go of an injected message, so it must not be lost: fetch it, budget or not.
void Unexpected::on_peer_leaving() {
  if (stage_ != Stage::kOffered || (envelope_.flags & wire::kCopied) == 0) return;
  start_filling();
  if (envelope_.size != 0) {
    return peer().send_control({{wire::Opcode::kGrant}, sender_token_, token(), envelope_.size});
  }
  peer().decline(sender_token_);
  stage_ = Stage::kWhole;
  detach();
}

void Unexpected::abort(const Failure& failure) {
  detach();
  if (holder_ == Holder::kClaim) {
    stage_ = Stage::kLost;
    loss_ = std::make_unique<Failure>(failure);
    return;
  }
  if (holder_ == Holder::kReceive) store_.receives_.finish(placement_, peer(), envelope_, &failure);
  destroy();
}

UnexpectedStore::~UnexpectedStore() {
  for (const auto* list : {&queues_[0].all(), &queues_[1].all(), &std::as_const(claimed_)}) {
    for (Arrived& message : *list) static_cast<Unexpected&>(message).destroy();
  }
}

Unexpected& UnexpectedStore::add(Peer& sender, const Envelope& envelope, wire::Token sender_token) {
  auto& message = Exchange::make<Unexpected>(sender, *this, envelope, sender_token);
  queue(envelope.tagged()).add(message);
  sender.attach(message);
  return message;
}

void UnexpectedStore::add_eager(Peer& sender, const Envelope& envelope, wire::Token sender_token,
                                ConstBytes first) {
  Unexpected& message = add(sender, envelope, sender_token);
  message.start_filling();
  sender.inflow = &message;
  message.on_data(0, first);
}

void UnexpectedStore::add_offer(Peer& sender, const Envelope& envelope, wire::Token sender_token,
                                const wire::Window& window) {
  add(sender, envelope, sender_token).window_ = window;
}

void UnexpectedStore::release(Unexpected& message, Unexpected::Holder next) {
  if (message.holder_ == Unexpected::Holder::kQueue) {
    queue(message.envelope_.tagged()).remove(message);
  } else {
    List<Arrived, Arrived>::remove(message);
  }
  message.holder_ = next;
}

void UnexpectedStore::claim(Unexpected& message, void* context) {
  release(message, Unexpected::Holder::kClaim);
  message.claim_ = context;
  claimed_.push_back(message);
}

Unexpected* UnexpectedStore::find_claimed(void* context) const {
  for (Arrived& entry : claimed_) {
    auto& message = static_cast<Unexpected&>(entry);
    if (message.claim_ == context) return &message;
  }
  return nullptr;
}

void UnexpectedStore::deliver(Unexpected& message, const Placement& placement) {
  if (message.stage_ == Unexpected::Stage::kOffered) {
    Delivery::grant(message.peer(), receives_, placement, message.envelope_, message.sender_token_,
                    message.window_);
    return message.destroy();
  }
  release(message, Unexpected::Holder::kReceive);
  message.placement_ = placement;
  if (message.stage_ == Unexpected::Stage::kLost) message.placement_.size = 0;
  if (message.stage_ != Unexpected::Stage::kFilling) message.hand_over();
}

void UnexpectedStore::discard(Unexpected& message) {
  release(message, Unexpected::Holder::kNobody);
  if (message.stage_ == Unexpected::Stage::kOffered) {
    message.peer().decline(message.sender_token_);
  }
  if (message.stage_ != Unexpected::Stage::kFilling) message.destroy();
}

void UnexpectedStore::charge(Peer& sender, size_t bytes) {
  buffered_bytes_ += bytes;
  if (buffered_bytes_ <= commons_.settings.unexpected_limit) return;
  if (List<Peer, Throttled>::holds(sender)) return;
  throttled_.push_back(sender);
  sender.send_control({.header = {wire::Opcode::kThrottle}, .value = 1});
}

void UnexpectedStore::refund(size_t bytes) {
  buffered_bytes_ -= bytes;
  if (throttled_.empty() || buffered_bytes_ > commons_.settings.unexpected_limit / 2) return;
  while (Peer* sender = throttled_.pop_front()) sender->send_control({{wire::Opcode::kThrottle}});
}

}  // namespace weft::engine
