#include "placement.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { kBatches = 5, kTrips = 100, kLine = 128 };

static MPI_Win window = MPI_WIN_NULL;
static _Atomic uint64_t* line;
static int side;

void open_placement(void) {
  MPI_Comm host;
  int ranks = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &ranks);
  MPI_Comm_rank(host, &side);
  if (ranks == 2) {
    char* memory = NULL;
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Win_allocate_shared(side == 0 ? 2 * kLine : 0, 1, MPI_INFO_NULL, host, &memory, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &memory);
    line = (_Atomic uint64_t*)(memory + kLine - (uintptr_t)memory % kLine);
    if (side == 0) *line = 0;
    MPI_Barrier(host);
  }
  MPI_Comm_free(&host);
}

void close_placement(void) {
  if (window != MPI_WIN_NULL) MPI_Win_free(&window);
}

double time_cache_line(void) {
  static uint64_t turn;
  double least = 0;
  for (int batch = 0; batch < kBatches && line != NULL; ++batch) {
    const double start = MPI_Wtime();
    for (int trip = 0; trip < kTrips; ++trip, turn += 2) {
      while (atomic_load_explicit(line, memory_order_acquire) != turn + side) continue;
      atomic_store_explicit(line, turn + side + 1, memory_order_release);
    }
    const double crossing = (MPI_Wtime() - start) * 1e9 / (2 * kTrips);
    if (batch == 0 || crossing < least) least = crossing;
  }
  return least;
}
