// Which of the host's interfaces to offer, and in what order. Nothing here asks the kernel.
#pragma once

#include <span>
#include <string>

#include "net/network_interface.hpp"

namespace weft::net {

// What every IPv4 host must take. The smallest packet of the UDP link fits it.
inline constexpr size_t kLeastMtu = 576;

// Those that can be used, best first: the default route's, other NICs by speed, tunnels, bridges,
// loopback. `entries` are those of FI_WEFT_IFACE. If they select anything, they give the choice and
// the order instead. Throws Error, with the usable ones, if they leave none.
Interfaces choose_interfaces(Interfaces all, std::span<const std::string> entries);

// For a peer that has never answered at `peer`: the FI_WEFT_IFACE value that would, or might, make
// both sides use a subnet that they share. Empty if this host has no other to offer.
std::string suggest_subnet(std::span<const NetworkInterface> usable, const wire::Address& own,
                           const wire::Address& peer);

// Equal for two interfaces only if either can stand in for the other, because Open MPI spreads its
// ranks over entries with equal fabric names. For a NIC it is the subnet of `address`, such as
// "10.0.0.0/24"; for any other kind it has the interface's name too. An RDMA port's
// starts with its kind, as in "efa-fe80::/64".
std::string fabric_name(const NetworkInterface& interface, const InterfaceAddress& address);

}  // namespace weft::net
