#pragma once

#include "ompi/osc/access.hpp"

namespace weft::ompi {

// Applies `op`, or compares and swaps if that is null. `local` has an operand unless the op is
// MPI_NO_OP, and may have a result. The caller has a reference to the access. Throws.
Access& start_accumulate(Window& window, ompi_op_t* op, const RemoteMemory& remote,
                         const LocalBuffers& local);

}  // namespace weft::ompi
