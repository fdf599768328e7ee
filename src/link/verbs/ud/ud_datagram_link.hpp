#pragma once

#include <cstddef>
#include <map>
#include <memory>

#include "link/datagram/datagram_link.hpp"
#include "link/verbs/queue/datagram_qp.hpp"

namespace weft::link::verbs {

// FI_EP_DGRAM on a UD queue pair: one message in one send, with no header. The immediate data is
// the sender's qkey, which is the one part of its address that a completion lacks.
//
// On EFA the sender's GID follows the payload. The device names a sender by the number of its
// handle if there is one, and that handle may be another process's, or gone by the next poll.
class UdDatagramLink final : public datagram::DatagramLink {
 public:
  // `headroom` is 0 or kGrhSize. Throws Error.
  UdDatagramLink(Poller& poller, Receiver& receiver, std::shared_ptr<VerbsDevice> device,
                 size_t headroom);

  const wire::Address& address() const override { return qp_.address(); }
  int send(const wire::Address& to, std::span<const iovec> payload) override;

  bool poll() override;
  Time prepare_to_sleep(Time now) override { return qp_.completions().prepare_to_sleep(now); }
  bool closes_finished() const override { return qp_.idle(); }

 private:
  const HandleRef& handle_for(const wire::Address& peer);
  wire::Address sender_of(const ibv_wc& completion, ConstBytes arrival);

  Receiver& receiver_;
  size_t headroom_;
  std::shared_ptr<VerbsDevice> device_;
  std::map<wire::Address, HandleRef> handles_;  // of the ports sent to lately
  DatagramQp qp_;
};

}  // namespace weft::link::verbs
