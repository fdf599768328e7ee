#pragma once

#include "cli/bench/options.hpp"

namespace weft::cli::bench {

// Waits for one coordinator and relays its requests to a worker. Throws Error if the run fails.
void listen_and_relay(const BenchOptions& options);

}  // namespace weft::cli::bench
