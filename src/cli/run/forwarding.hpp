#pragma once

#include "cli/run/launch.hpp"
#include "cli/run/mca_parameters.hpp"

namespace weft::cli::run {

// Has every FI_* variable, and each secret, reach remote ranks.
void forward_variables(Launch& launch, const McaParameters& parameters);

}  // namespace weft::cli::run
