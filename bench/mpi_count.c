// Sends 8-byte messages between two local ranks, for callgrind to count the functions counted_*.
//
//   mpi_count ROUNDS WINDOW
//
// The ranks take turns by a word of shared memory, so that no counted call has to wait.
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

enum { kLargestWindow = 64 };

static int window;
static uint64_t words[kLargestWindow];
static MPI_Request requests[kLargestWindow];

__attribute__((noinline)) void counted_post(void) {
  for (int i = 0; i < window; ++i) {
    MPI_Irecv(&words[i], 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &requests[i]);
  }
}

__attribute__((noinline)) void counted_send(void) {
  for (int i = 0; i < window; ++i) {
    MPI_Isend(&words[i], 1, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, &requests[i]);
  }
}

__attribute__((noinline)) void counted_wait(void) {
  MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const long rounds = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
  window = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
  if (window < 1 || window > kLargestWindow) MPI_Abort(MPI_COMM_WORLD, 2);

  int rank = 0;
  int unit = 0;
  MPI_Aint size = 0;
  atomic_long* sent = NULL;
  MPI_Win shared;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win_allocate_shared(sizeof *sent, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void*)&sent, &shared);
  *sent = 0;
  MPI_Win_shared_query(shared, 0, &size, &unit, (void*)&sent);

  for (long round = 1; round <= rounds; ++round) {
    if (rank == 1) counted_post();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
      counted_send();
      *sent = round;
    }
    while (*sent < round) sched_yield();
    counted_wait();
  }
  MPI_Win_free(&shared);
  MPI_Finalize();
  return 0;
}
