// Tells how far apart the CPUs of two ranks are. A virtual machine's CPUs move between cores that
// share a cache and cores that do not, which changes most figures severalfold.
#pragma once

// Collective over MPI_COMM_WORLD, as the others are.
void open_placement(void);
void close_placement(void);

// The nanoseconds in which a cache line crosses between ranks 0 and 1, measured with no MPI call.
// Zero unless those are the only ranks on their host.
double time_cache_line(void);
