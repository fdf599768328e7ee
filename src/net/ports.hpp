// Which UDP port a socket gets, with and without FI_WEFT_PORT_RANGE.
#pragma once

#include "base/settings.hpp"
#include "wire/address.hpp"

namespace weft::net {

enum class PortUse {
  kListening,  // peers send to it, so an endpoint cannot do without
  kSending,    // optional, so it leaves the lower half of a range to the endpoints still to come
};

// Binds to `local`, or for port 0 to a free port of `range`, and returns where. Throws Error.
wire::Address bind_port(int socket, wire::SocketAddress local, PortRange range, PortUse use);

}  // namespace weft::net
