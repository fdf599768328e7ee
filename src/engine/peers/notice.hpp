#pragma once

#include "engine/core/peer.hpp"

namespace weft::engine {

// Sends a few bytes to the peer's Worker::Listener, in order with its operations. If they cannot be
// delivered, the loss of the connection is all that is reported.
void queue_notice(Peer& peer, ConstBytes body);

}  // namespace weft::engine
