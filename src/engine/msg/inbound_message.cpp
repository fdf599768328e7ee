#include "engine/msg/inbound_message.hpp"

namespace weft::engine {

Delivery::Delivery(Peer& sender, Receives& receives, const Placement& placement,
                   const Envelope& envelope, wire::Token sender_token, size_t expected)
    : Exchange(sender),
      receives_(receives),
      placement_(placement),
      envelope_(envelope),
      intake_(expected),
      sender_token_(sender_token) {
  sender.attach(*this);
}

void Delivery::follow(Peer& sender, Receives& receives, const Placement& placement,
                      const Envelope& envelope, wire::Token sender_token, ConstBytes first) {
  sender.begin_inflow(
      make<Delivery>(sender, receives, placement, envelope, sender_token, envelope.size), first);
}

void Delivery::grant(Peer& sender, Receives& receives, const Placement& placement,
                     const Envelope& envelope, wire::Token sender_token,
                     const wire::RemoteBuffer& window) {
  if (placement.size == 0) {
    receives.finish(placement, sender, envelope);
    return sender.decline(sender_token);
  }
  auto& delivery =
      make<Delivery>(sender, receives, placement, envelope, sender_token, placement.size);
  delivery.fetch_.start(sender_token, window, placement.receive->buffer.segments(),
                        placement.offset, placement.size);
}

void Delivery::on_data(uint64_t offset, ConstBytes bytes) {
  intake_.add(offset, bytes.size());
  if (const ConstBytes part = placement_.fitting(offset, bytes); !part.empty()) {
    staging.scatter(placement_.receive->buffer.segments(), placement_.offset + offset, part);
  }
  finish_if_complete();
}

void Delivery::on_placed(uint64_t size) {
  intake_.add(0, size);
  finish_if_complete();
}

void Delivery::finish_if_complete() {
  if (!intake_.complete()) return;
  commons().router().make_room(FI_RECV);  // while an abort can still reach it
  staging.land();
  if (envelope_.wants_reply()) peer().send_reply(sender_token_);
  detach();
  receives_.finish(placement_, peer(), envelope_);
  destroy();
}

void Delivery::abort(const Failure& failure) {
  staging.abandon();
  receives_.finish(placement_, peer(), envelope_, &failure);
  destroy();
}

}  // namespace weft::engine
