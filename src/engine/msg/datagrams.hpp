#pragma once

#include "engine/msg/inbox.hpp"
#include "link/datagram/datagram_link.hpp"
#include "links/factory.hpp"

namespace weft::engine {

// For an FI_EP_DGRAM endpoint. The caller's buffers start with `prefix` bytes that do not travel
// (FI_MSG_PREFIX).
class DatagramIo final : private link::datagram::DatagramLink::Receiver {
 public:
  // Adds its link to `links`. Throws Error.
  DatagramIo(PeerTable& peers, Inbox& inbox, Poller& poller, const link::LinkOptions& options,
             size_t prefix, links::LinkList& links);

  const wire::Address& address() const { return link_->address(); }

  // Returns 0 or a negative libfabric error.
  int send(Peer& peer, const OpRequest& request);

 private:
  void on_datagram(const wire::Address& source, ConstBytes bytes) override;

  PeerTable& peers_;
  Inbox& inbox_;
  size_t prefix_;
  link::datagram::DatagramLink* link_;
};

}  // namespace weft::engine
