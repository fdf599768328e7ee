// Gives each peer one channel, on the first link that reaches it.
//
// A peer that refuses may just not be up yet, so the links are tried again, from the best, for a
// short while. When two sides dial each other at once, the attempt of the lower name survives.
#pragma once

#include <functional>

#include "engine/peer.hpp"
#include "link/link_set.hpp"

namespace weft::engine {

class Connector {
 public:
  // Called when a connection, or the attempt at one, is over and the peer is reset.
  using OnLoss = std::function<void(Peer&, link::Cause, const Failure&)>;

  Connector(const link::Links& links, OnLoss on_loss)
      : links_(links), on_loss_(std::move(on_loss)) {}

  // Starts to connect, unless that is done or under way. A failure comes later, never from here.
  void reach(Peer& peer) {
    if (peer.state() == Peer::State::kClosed) start(peer);
  }

  bool on_offer(const wire::Name& self, Peer& peer, link::Link& link, link::Channel& channel);
  void on_closed(Peer& peer, const link::Ending& ending);

  // Ends the connection from this side.
  void hang_up(Peer& peer, const link::Ending& ending);

  void tend(Time now);
  Time next_deadline() const;

 private:
  void start(Peer& peer);
  void try_links(Peer& peer);
  void retry_later(Peer& peer);
  void lose(Peer& peer, const link::Ending& ending);

  const link::Links& links_;
  OnLoss on_loss_;
  List<Peer, Dialling> retrying_;  // soonest first
};

}  // namespace weft::engine
