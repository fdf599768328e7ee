// The endpoints of several hosts, from what `weft top --json` prints on each.
#pragma once

#include <string>
#include <vector>

#include "cli/top/endpoints.hpp"

namespace weft::cli::top {

struct RemoteHosts {
  std::vector<std::string> names;
  std::string shell = "ssh -o BatchMode=yes -o ConnectTimeout=10";  // takes a host, then a command
};

// With rates over `interval`. Each host that gives no report adds a line to `faults`.
Endpoints query_hosts(const RemoteHosts& hosts, Duration interval, Duration timeout,
                      std::vector<std::string>& faults);

}  // namespace weft::cli::top
