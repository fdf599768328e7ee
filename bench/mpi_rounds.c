// Times a job's first all-to-all, in which the ranks connect, and the mean of a few later ones.
// Prints one line of JSON.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kWords = 1024, kLaterRounds = 5 };

// Returns the time of the slowest rank.
static double exchange(int round, int rank, int ranks, int* out, int* in) {
  for (int i = 0; i < ranks * kWords; ++i) out[i] = round + rank * ranks + i / kWords;
  const double start = MPI_Wtime();
  MPI_Alltoall(out, kWords, MPI_INT, in, kWords, MPI_INT, MPI_COMM_WORLD);
  double seconds = MPI_Wtime() - start;
  for (int i = 0; i < ranks * kWords; ++i) {
    if (in[i] != round + i / kWords * ranks + rank) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const size_t count = (size_t)ranks * kWords;
  int* words = calloc(2 * count, sizeof *words);
  if (words == NULL) return 1;
  MPI_Barrier(MPI_COMM_WORLD);
  const double first = exchange(0, rank, ranks, words, words + count);
  double later = 0;
  for (int round = 1; round <= kLaterRounds; ++round) {
    later += exchange(round, rank, ranks, words, words + count) / kLaterRounds;
  }
  if (rank == 0) printf("{\"first\": %f, \"later\": %f}\n", first, later);
  free(words);
  MPI_Finalize();
  return 0;
}
