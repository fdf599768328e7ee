#pragma once

#include <string>

#include "cli/bench/test.hpp"
#include "cli/common/memory_choice.hpp"
#include "cli/common/providers.hpp"

namespace weft::cli::bench {

// The name under which `provider` offers RDM endpoints: its own if it can, or else a layered one
// such as "udp;ofi_rxd". Throws Error if there is none.
std::string find_provider(const std::string& provider);

// An entry of exactly that provider for `operation`. An entry that uses IP is bound to the numeric
// address `host`. Throws Unavailable.
ofi::InfoPtr find_entry(const std::string& provider, TestOp operation, Location location,
                        const std::string& host);

bool uses_ip(const fi_info& entry);

}  // namespace weft::cli::bench
