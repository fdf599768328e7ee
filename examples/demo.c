// An ordinary MPI program, which knows nothing of Weft. Two ranks compute pi together, then time
// small and large messages. Rank 0 prints a name and a value on each line.

#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { kIntervals = 1000000, kBatch = 20, kLargeSize = 1 << 20 };
static const double kSeconds = 0.5;

static int rank;
static char sent[kLargeSize];
static char received[kLargeSize];

// Integrates 4 / (1 + x^2) from 0 to 1, each rank taking every second interval.
static double compute_pi(void) {
  double share = 0;
  for (int i = rank; i < kIntervals; i += 2) {
    const double x = (i + 0.5) / kIntervals;
    share += 4 / (1 + x * x) / kIntervals;
  }
  double pi = 0;
  MPI_Allreduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return pi;
}

// Bounces a message between the ranks, and returns the seconds that it takes one way.
static double time_message(int size) {
  const int peer = 1 - rank;
  const double start = MPI_Wtime();
  double elapsed = 0;
  int trips = 0;
  while (elapsed < kSeconds) {
    for (int i = 0; i < kBatch; ++i, trips += 2) {
      if (rank == 0) MPI_Send(sent, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
      MPI_Recv(received, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (rank == 1) MPI_Send(sent, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
    }
    elapsed = MPI_Wtime() - start;
    MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }
  if (memcmp(sent, received, size) != 0) {
    fprintf(stderr, "a message of %d bytes arrived damaged\n", size);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return elapsed / trips;
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2) {
    fprintf(stderr, "run this with 2 ranks\n");
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  for (int i = 0; i < kLargeSize; ++i) sent[i] = (char)(i % 127 + 1);

  const double pi = compute_pi();
  const double small = time_message(8);
  const double large = time_message(kLargeSize);
  if (rank == 0) {
    printf("pi %.10f\n", pi);
    printf("latency_us %.3f\n", small * 1e6);
    printf("bandwidth_GB/s %.3f\n", kLargeSize / large * 1e-9);
  }
  MPI_Finalize();
  return 0;
}
