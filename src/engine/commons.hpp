#pragma once

#include "base/list.hpp"
#include "base/recycler.hpp"
#include "base/settings.hpp"
#include "engine/completion.hpp"
#include "engine/token_table.hpp"
#include "engine/traffic.hpp"

namespace weft::engine {

class Peer;

// Tags of the lists that a peer can stand in.
struct Backlogged;
struct Dialling;
struct Throttled;
struct Unused;

// What the parts of one worker share, under its gate.
struct Commons {
  explicit Commons(Settings chosen) : settings(std::move(chosen)) {}

  Reporter reporter;
  bool in_link = false;      // within a link's callback, where frames leave without a push
  bool leaving = false;      // the endpoint is closing: the caller's memory is out of bounds
  bool peer_to_peer = true;  // a link may reach device memory without staging it
  Time recently;             // a few milliseconds ago at most, whenever the caller starts something
  Recycler recycler;
  TokenTable tokens;

  List<Peer, Backlogged> backlog;  // have more to send, and get a turn at the next poll
  List<Peer, Unused> unused;       // have lost their last reference

  TrafficByLink departed;  // of the peers that have been freed

  const Settings settings;
};

// Sets `in_link` for a scope.
class InLink {
 public:
  explicit InLink(Commons& commons) : commons_(commons) { commons_.in_link = true; }
  InLink(const InLink&) = delete;
  InLink& operator=(const InLink&) = delete;
  ~InLink() { commons_.in_link = false; }

 private:
  Commons& commons_;
};

}  // namespace weft::engine
