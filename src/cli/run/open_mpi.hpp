#pragma once

#include "cli/run/launch.hpp"
#include "cli/run/mca_parameters.hpp"

namespace weft::cli::run {

// Chooses the components of Open MPI 4.1 and 5.
void select_in_open_mpi(Launch& launch, const McaParameters& parameters,
                        const std::string& provider);

}  // namespace weft::cli::run
