#pragma once

#include <cstddef>
#include <cstdint>

#include "base/list.hpp"
#include "base/timer_heap.hpp"
#include "engine/core/peer.hpp"
#include "link/link.hpp"

namespace weft::engine {

// What the connector knows of a peer from the first dial, or the end of a channel, until the next
// channel opens. The timer is for the next try while dialling, and otherwise for the next dial that
// carries a loss notice, or for forgetting the peer.
struct Reconnect : Timer, ListNode<> {
  explicit Reconnect(Peer& its_peer) : peer(its_peer) {
    Commons& commons = peer.commons();
    commons.reconnect_timers.reserve(commons.reconnects + 1);
    proposal = commons.environment.random() | 1;
    ++commons.reconnects;
  }
  ~Reconnect() {
    peer.commons().reconnect_timers.cancel(*this);
    --peer.commons().reconnects;
  }

  bool has_notice() const { return peer.session.owes_loss_notice || lost_at != Time::min(); }

  Peer& peer;
  uint64_t
      proposal;  // the same in every try, so that a peer which accepted an earlier one can tell

  // The dial.
  bool resuming = false;    // the exchanges belong to the session, and fail if it does not resume
  bool for_notice = false;  // nothing waits for it but the loss notice
  bool last_try = false;
  bool patient = false;  // refusals are taken for a firewall's
  size_t next_link = 0;
  Time started;
  Time try_started;
  link::CloseInfo refusal;

  // The outage.
  bool stall_printed = false;
  bool loss_printed = false;
  Time lost_at = Time::min();  // a failed dial gave up data for whoever had the address then
  PeerRef remembered;          // keeps a peer that nothing else refers to, until `forget_at`
  Time forget_at;
  Duration notice_wait{};
};

}  // namespace weft::engine
