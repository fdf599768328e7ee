#pragma once

#include <memory>

#include "link/options.hpp"
#include "link/verbs/queue/datagram_qp.hpp"
#include "link/verbs/queue/rdma.hpp"

namespace weft::link::verbs {

// A context of another endpoint, as the device knows it.
struct Route {
  HandleRef handle;
  Destination destination;
};

// What the channels of one verbs link share. It outlives them.
struct Equipment {
  // These two throw Error.
  Equipment(Host& host, const LinkOptions& options, Mailbox::Service service);
  Route route_to(const wire::Address& context) const;

  // A completion does not tell the sender's qkey. So a packet that may find no channel, and then
  // needs an answer, is sent with our address after it. Null if no buffer is free.
  Letter* send_signed(const Route& route, ConstBytes packet);

  std::shared_ptr<Device> device;
  Statistics statistics;
  CopySlots copy_slots;
  Mailbox mailbox;
};

}  // namespace weft::link::verbs
