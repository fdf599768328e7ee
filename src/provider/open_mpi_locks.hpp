#pragma once

namespace weft::provider {

// Open MPI 4's osc/pt2pt, which `weft run` selects, hangs in a put or accumulate of 8 KiB or more
// under MPI_Win_lock with MPI_MODE_NOCHECK: it waits for the grant of a lock that it never asked
// for. MPI lets a library ignore that assertion, so this makes the component take every lock. It
// must run before the first window is made.
void make_osc_pt2pt_take_every_lock();

}  // namespace weft::provider
