#include "engine/core/peer.hpp"

namespace weft::engine {

void Transfer::on_data(uint64_t /*offset*/, ConstBytes /*bytes*/) {
  wire::violation("data that was not asked for");
}

void Transfer::on_write_done(uint64_t /*size*/) {
  wire::violation("data that was not asked for");
}

void Transfer::on_read_rts(const wire::ControlFrame& /*source*/) {
  wire::violation("an offer of what was not read");
}

void Transfer::on_cts(const wire::ControlFrame& /*cts*/) {
  wire::violation("a grant for what was not offered");
}

void Transfer::on_reply(wire::ReplyStatus /*status*/) {
  wire::violation("a reply that was not asked for");
}

wire::Token Transfer::token() {
  if (token_ == 0) token_ = shared().tokens().add(*this);
  return token_;
}

void Transfer::detach() {
  if (token_ != 0) shared().tokens().remove(std::exchange(token_, 0));
  if (peer_->inflow_ == this) peer_->inflow_ = nullptr;
  ListNode<Attached>::unlink();
  ListNode<Queued>::unlink();
}

}  // namespace weft::engine
