// The link between hosts that have RDMA devices. docs/verbs.md describes it.
//
// This is what the two kinds share: a mailbox, the table that opens and ends connections, and the
// slots for reads and writes. SrdLink is for EFA, and UdLink for the other devices.
//
// A completion does not tell the sender's qkey. So a packet that may find no channel, and then
// needs an answer, is followed by its sender's address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "link/link.hpp"
#include "link/options.hpp"
#include "link/packet/channel_table.hpp"
#include "link/verbs/queue/datagram_qp.hpp"
#include "link/verbs/queue/rdma.hpp"
#include "link/verbs/statistics.hpp"

namespace weft::link::verbs {

// A context of another endpoint, as the device knows it.
struct Route {
  HandleRef handle;
  Destination destination;
};

// Channels use these, so they are made before the table and go after it.
struct Equipment {
  Equipment(Host& host, const LinkOptions& options, Mailbox::Service service);

  std::shared_ptr<Device> device;
  Statistics statistics;
  CopySlots copy_slots;
  Mailbox mailbox;
};

class VerbsLink : public Link, public Equipment, public packet::ChannelTable {
 public:
  ~VerbsLink() override;

  Channel* connect(const wire::Name& peer, const wire::SessionState& state, Duration timeout) final;
  void run_timers(Time time) final;
  Time prepare_to_sleep(Time time) final;
  bool settled() const final { return closing == 0; }
  CacheStats cache_stats() const final;

  // Throws Error.
  Route route_to(const wire::Address& context);

  // Sends a packet with this context's address after it. Null if no buffer is free.
  virtual Letter* send_signed(const Route& route, ConstBytes packet);

  // For what is sent from outside a callback, and so would wait for the next poll.
  void flush_unless_running() {
    if (!in_callback) mailbox.flush();
  }

 protected:
  // Throws Error. The host's poller must outlive the link.
  VerbsLink(const LinkTraits& traits, Host& its_host, const LinkOptions& options,
            Mailbox::Service service);

  // Whether poll has work that no completion will announce.
  virtual bool has_work() const { return false; }

  // `rest` is what came after the packet.
  bool on_signed_stranger(const ibv_wc& completion, const wire::PacketHeader& header,
                          ConstBytes packet, ConstBytes rest);

  void on_receive_error(const ibv_wc& completion);

  // The end of a poll.
  void wind_up() {
    if (!pending.empty()) serve_pending();
    mailbox.flush();
    mailbox.restock();
  }

 private:
  [[gnu::cold]] void on_breakage();

  bool broken_ = false;  // and the channels have been told
  ForkGeneration fork_generation_;
};

}  // namespace weft::link::verbs
