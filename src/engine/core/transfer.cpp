#include "engine/core/peer.hpp"

namespace weft::engine {

void Exchange::on_data(uint64_t /*offset*/, ConstBytes /*bytes*/) {
  wire::violation("data that was not asked for");
}

void Exchange::on_placed(uint64_t /*size*/) {
  wire::violation("data that was not asked for");
}

void Exchange::on_source(const wire::ControlFrame& /*source*/) {
  wire::violation("an offer of what was not read");
}

void Exchange::on_grant(const wire::ControlFrame& /*grant*/) {
  wire::violation("a grant for what was not offered");
}

void Exchange::on_reply(wire::ReplyStatus /*status*/) {
  wire::violation("a reply that was not asked for");
}

wire::Token Exchange::token() {
  if (token_ == 0) token_ = commons().tokens().add(*this);
  return token_;
}

void Exchange::detach() {
  if (token_ != 0) commons().tokens().remove(std::exchange(token_, 0));
  if (peer_->inflow_ == this) peer_->inflow_ = nullptr;
  ListNode<Attached>::unlink();
  ListNode<Queued>::unlink();
}

}  // namespace weft::engine
