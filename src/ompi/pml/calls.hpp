#pragma once

#include "ompi/core/open_mpi.hpp"

namespace weft::ompi {

// Each fills in its part of the module.
void add_send_calls(mca_pml_base_module_t& module);
void add_receive_calls(mca_pml_base_module_t& module);

}  // namespace weft::ompi
