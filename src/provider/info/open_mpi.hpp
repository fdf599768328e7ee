#pragma once

namespace weft::provider {

// `weft run` gives Open MPI 4 osc/pt2pt for its windows, which refuses MPI_THREAD_MULTIPLE. Only
// the process itself knows its thread level. So this gives a threaded job on one host what it has
// by default, osc/rdma over shared memory. It must run while MPI_Init starts btl/ofi, which is
// before the osc components read their variables.
void adjust_open_mpi_4();

}  // namespace weft::provider
