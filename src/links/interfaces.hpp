#pragma once

#include <vector>

#include "base/settings.hpp"
#include "net/interfaces.hpp"

namespace weft::links {

// What may be a domain under FI_WEFT_LINKS and FI_WEFT_IFACE: RDMA ports, and then network
// interfaces. Throws Error if those variables ask for what is not there.
std::vector<net::NetworkInterface> offered_interfaces(const Settings& settings);

}  // namespace weft::links
