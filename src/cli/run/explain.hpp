#pragma once

#include "cli/run/launch.hpp"

namespace weft::cli::run {

// Prints the path that the launch's MPI would take, and why.
void explain(const Launch& launch);

}  // namespace weft::cli::run
