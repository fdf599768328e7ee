// The results on standard output. docs/command.md defines the JSON fields, which scripts rely on.
#pragma once

#include "cli/bench/coordinator.hpp"

namespace weft::cli::bench {

void print_table(const BenchOptions& options, const Results& results);
void print_json(const BenchOptions& options, const Results& results);

}  // namespace weft::cli::bench
