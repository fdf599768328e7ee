// Deadlocks between processes.
#pragma once

#include <vector>

#include "cli/top/endpoints.hpp"

namespace weft::cli::top {

// One endpoint of each process. Each waits for the next, and the last for the first.
using WaitCycle = std::vector<const EndpointView*>;

// A process waits for a peer if an operation or a directed receive has been pending for a second,
// and nothing has passed between the two lately. No process is in two of the cycles.
std::vector<WaitCycle> find_wait_cycles(const Endpoints& all);

}  // namespace weft::cli::top
