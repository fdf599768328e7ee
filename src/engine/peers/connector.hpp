// Gives each peer one channel, on the first link that reaches it, and decides what becomes of the
// session when a channel ends.
//
// connector.cpp dials. A peer that refuses may not be up yet, so the links are tried again for a
// while. When two sides dial each other at once, the attempt of the lower name survives, if it has
// been answered.
// resumption.cpp handles the end of a channel:
//
//   the channel               the session
//   is reset by the peer      stays, and a dial finds out whether it can resume
//   times out, or is refused  stays only if it is idle, since the peer may come back
//   ends in any other way     is given up
//
// Giving up fails every transfer. If that loses data, the caller gets an error entry at once, and
// the next session with the same incarnation starts with a loss notice (kLost). The connector dials
// just for that notice, since the peer may only be waiting.
#pragma once

#include <functional>
#include <optional>

#include "engine/core/peer.hpp"
#include "engine/peers/loss_report.hpp"
#include "links/factory.hpp"

namespace weft::engine {

class Connector {
 public:
  // Called when the peer counts as lost. True if that failed any receive.
  using OnLoss = std::function<bool(Peer&, CloseCause, const Failure&)>;

  // `resumes` is false where the end of a channel is the end of the caller's connection.
  Connector(WorkerState& shared, const links::LinkList& links, LossReporter& losses, bool resumes,
            OnLoss on_loss);

  // Starts to connect, unless that is done or under way. A failure comes later, never from here.
  void connect(Peer& peer) {
    if (!peer.connected() && (peer.state() == Peer::State::kClosed || peer.reconnect()->for_notice))
      dial(peer, false);
  }

  std::optional<wire::SessionState> on_connect_request(const wire::Name& self, Peer& peer,
                                                       link::Link& link, link::Channel& channel,
                                                       const wire::SessionState& other);
  void on_connected(Peer& peer, const wire::SessionState& other);
  void on_closed(Peer& peer, const CloseInfo& info);
  void on_stalled(Peer& peer, std::string_view trouble);

  // The endpoint begins to close: a loss notice that is owed gets one last, short dial.
  void hurry_notice(Peer& peer);

  void disconnect(Peer& peer, const CloseInfo& info);

  // Ends the session as the endpoint closes. What the peer lacks is reported to both sides as lost.
  void close(Peer& peer, CloseCause cause);

  void run_timers(Time now);
  Time next_deadline() const { return timers_.next(); }

 private:
  // connector.cpp
  wire::SessionState state_for(const Peer& peer) const;
  Duration timeout_for(const Peer& peer) const;
  void dial(Peer& peer, bool for_notice);
  void try_links(Peer& peer);
  void retry_later(Peer& peer);
  void retry(Peer& peer, Time now);

  // resumption.cpp
  void open_session(Peer& peer, const wire::SessionState& own, const wire::SessionState& other,
                    uint64_t new_id);
  void replace_session(Peer& peer, const wire::SessionState& other, uint64_t new_id);
  void on_channel_ended(Peer& peer, const CloseInfo& info);
  bool try_to_resume(Peer& peer);
  void on_dial_failed(Peer& peer, CloseInfo info);
  ErrorText dial_advice(const Peer& peer) noexcept;
  bool give_up(Peer& peer, const Failure& failure, std::optional<uint32_t> received, bool dropped);
  void lose(Peer& peer, const CloseInfo& info, CloseCause cause, bool data_lost,
            bool anything_failed);
  void remember(Peer& peer);
  void forget(Reconnect& reconnect);
  void set_idle_timer(Reconnect& reconnect);

  WorkerState& shared_;
  const links::LinkList& links_;
  LossReporter& losses_;
  const bool resumes_;
  OnLoss on_loss_;
  ReconnectTimers timers_;
  const uint64_t incarnation_;
  const Time created_;
  List<Reconnect> remembered_;  // oldest first
  size_t remembered_count_ = 0;
};

}  // namespace weft::engine
