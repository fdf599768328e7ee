#pragma once

#include "engine/core/peer.hpp"

namespace weft::engine {

// Sends a few bytes to the peer's ConnectionHandler, in order with operations. If they cannot be
// delivered, only the loss of the connection is reported.
void queue_notice(Peer& peer, ConstBytes body);

}  // namespace weft::engine
