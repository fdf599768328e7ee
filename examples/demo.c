// An ordinary MPI program, which knows nothing of Weft. Two ranks time small and large messages,
// and rank 0 prints a name and a value on each line.

#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { kRoundTrips = 20, kBurst = 64, kSmallSize = 8, kLargeSize = 1 << 20 };
static const double kSeconds = 0.5;

static int rank;
static char sent[kLargeSize];
static char received[kLargeSize];

static void check_received(int size) {
  if (memcmp(sent, received, size) != 0) {
    fprintf(stderr, "a message arrived damaged\n");
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

// Bounces a message between the ranks. Returns the number of messages sent.
static int ping_pong(int size) {
  const int peer = 1 - rank;
  for (int i = 0; i < kRoundTrips; ++i) {
    if (rank == 0) MPI_Send(sent, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(received, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(sent, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
  }
  return 2 * kRoundTrips;
}

// Sends a burst from rank 0, and waits until rank 1 has it all. Returns the number of messages.
static int burst(int size) {
  MPI_Request requests[kBurst];
  for (int i = 0, offset = 0; i < kBurst; ++i, offset += size) {
    if (rank == 0) MPI_Isend(&sent[offset], size, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &requests[i]);
    if (rank == 1) MPI_Irecv(&received[offset], size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Waitall(kBurst, requests, MPI_STATUSES_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  return kBurst;
}

// Repeats a pattern for kSeconds, and returns the seconds that one message takes.
static double time_per_message(int (*pattern)(int), int size) {
  pattern(size);  // connects the ranks, and warms them up
  const double start = MPI_Wtime();
  double elapsed = 0;
  double messages = 0;
  while (elapsed < kSeconds) {
    messages += pattern(size);
    elapsed = MPI_Wtime() - start;
    MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }
  return elapsed / messages;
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

  const double small = time_per_message(ping_pong, kSmallSize);
  check_received(kSmallSize);
  const double streamed = time_per_message(burst, kSmallSize);
  if (rank == 1) check_received(kBurst * kSmallSize);
  const double large = time_per_message(ping_pong, kLargeSize);
  check_received(kLargeSize);
  if (rank == 0) {
    printf("latency_us %g\n", small * 1e6);
    printf("rate_M/s %g\n", 1e-6 / streamed);
    printf("bandwidth_GB/s %g\n", kLargeSize / large * 1e-9);
  }
  MPI_Finalize();
  return 0;
}
