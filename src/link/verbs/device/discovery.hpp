// The host's RDMA ports, as interfaces.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "net/interfaces.hpp"

namespace weft::link::verbs {

struct DiscoveredPorts {
  std::vector<net::NetworkInterface> ports;  // those that the link can use now
  std::vector<std::string> obstacles;  // a line for each of the others, or for why there are none
};

// `interfaces` tell the subnets of RoCE ports. A missing library or device is only an obstacle.
DiscoveredPorts discover_ports(const Settings& settings,
                               std::span<const net::NetworkInterface> interfaces);

}  // namespace weft::link::verbs
