#pragma once

#include "cli/run/launch.hpp"

namespace weft::cli {

// Prints the path that the launch's MPI would take, and why.
void explain(const Launch& launch);

}  // namespace weft::cli
