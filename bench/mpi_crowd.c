// Times MPI_Alltoall among any number of ranks, and prints one line of JSON for each size.
//
//   mpi_crowd SECONDS BYTES...
//
// The first and last word of every block are checked.

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCallsPerBatch = 8 };

static int rank;
static int ranks;

static _Noreturn void fail(const char* why) {
  fprintf(stderr, "mpi_crowd: %s\n", why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

static uint64_t stamp(uint64_t call, int from, int to) {
  return (call * ranks + from) * ranks + to;
}

// Returns the seconds that a call takes.
static double exchange(uint64_t* out, uint64_t* in, size_t words, double duration) {
  const double start = MPI_Wtime();
  uint64_t call = 0;
  for (int go_on = 1; go_on;) {
    for (int i = 0; i < kCallsPerBatch; ++i, ++call) {
      for (int to = 0; to < ranks; ++to) {
        out[to * words] = out[(to + 1) * words - 1] = stamp(call, rank, to);
      }
      MPI_Alltoall(out, (int)words, MPI_UINT64_T, in, (int)words, MPI_UINT64_T, MPI_COMM_WORLD);
      for (int from = 0; from < ranks; ++from) {
        const uint64_t expected = stamp(call, from, rank);
        if (in[from * words] != expected || in[(from + 1) * words - 1] != expected) {
          fail("a block arrived with wrong bytes");
        }
      }
    }
    go_on = MPI_Wtime() < start + duration;
    MPI_Bcast(&go_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  return (MPI_Wtime() - start) / (double)call;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc < 3) fail("usage: mpirun mpi_crowd SECONDS BYTES...");
  const double seconds = strtod(argv[1], NULL);
  for (int i = 2; i < argc; ++i) {
    const long size = strtol(argv[i], NULL, 10);
    if (size < 8 || size > 1 << 24 || size % 8 != 0) fail("a size is whole words, up to 16 MiB");
    const size_t words = size / sizeof(uint64_t);
    uint64_t* out = calloc(2 * words * ranks, sizeof *out);
    if (out == NULL) fail("out of memory");
    exchange(out, out + words * ranks, words, seconds / 5);
    const double mean = exchange(out, out + words * ranks, words, seconds);
    if (rank == 0) printf("{\"size\": %ld, \"mean\": %g}\n", size, mean * 1e6);
    free(out);
  }
  MPI_Finalize();
  return 0;
}
