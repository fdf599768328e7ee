// The endpoints of several hosts, from what `weft top --json` prints on each.
#pragma once

#include "cli/common/text.hpp"
#include "cli/top/endpoints.hpp"

namespace weft::cli::top {

struct RemoteHosts {
  Strings names;
  std::string shell;  // takes a host, then a command; empty for ssh
};

// With rates over `interval`. Each host that gives no report adds a line to `faults`.
Endpoints query_hosts(const RemoteHosts& hosts, Duration interval, Duration timeout,
                      Strings& faults);

}  // namespace weft::cli::top
