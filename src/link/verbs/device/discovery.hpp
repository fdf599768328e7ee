// The host's RDMA ports, as interfaces.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.hpp"
#include "net/interfaces.hpp"

namespace weft::link::verbs {

struct DiscoveredPorts {
  std::vector<net::NetworkInterface> ports;  // those that the link can use now
  std::vector<std::string> obstacles;  // a line for each of the others, or for why there are none
};

// `interfaces` tell the subnets of RoCE ports. A missing library or device is only an obstacle.
// If `domain` is a device's, no other is opened.
DiscoveredPorts discover_ports(const Settings& settings,
                               std::span<const net::NetworkInterface> interfaces,
                               std::string_view domain);

}  // namespace weft::link::verbs
