#pragma once

#include "cli/bench/options.hpp"
#include "cli/bench/results.hpp"

namespace weft::cli::bench {

// Runs every test. A failure ends the run, and is returned with what was measured before it.
Results conduct(const Options& options);

}  // namespace weft::cli::bench
