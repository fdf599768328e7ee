// Answers the packets for which a link has no channel, and accepts new connections.
//
// No channel is made before a hello has come back with its cookie and shown the key, and no answer
// is longer than the packet that drew it.
#pragma once

#include <functional>

#include "link/packet/channel_table.hpp"

namespace weft::link::packet {

struct UnknownSender {
  wire::Address source;
  std::function<void(ConstBytes packet)> reply;
  // If set, it sees a new channel before that opens.
  std::function<void(PacketChannel&, const wire::Hello&)> introduce{};
};

// Returns false for a packet that is malformed or foreign.
bool admit(PacketShared& shared, ChannelTable& channels, const UnknownSender& sender,
           const wire::PacketHeader& header, ConstBytes packet);

}  // namespace weft::link::packet
