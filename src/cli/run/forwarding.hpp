#pragma once

#include "cli/run/launch.hpp"

namespace weft::cli::run {

// Has every FI_* variable, and each secret, reach remote ranks.
void forward_variables(Launch& launch);

}  // namespace weft::cli::run
