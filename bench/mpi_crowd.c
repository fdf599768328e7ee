// Times collectives among any number of ranks, and prints one line of JSON for each test.
//
//   mpi_crowd SECONDS [{barrier|broadcast|allreduce|alltoall}:BYTES|@PIPES]...
//
// The first and last word of every block are checked.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "placement.h"
#include "requests.h"

enum { kCallsPerBatch = 8 };

static int rank;
static int ranks;
static double seconds;

static _Noreturn void fail(const char* why) {
  fprintf(stderr, "mpi_crowd: %s\n", why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

static uint64_t stamp(uint64_t call, int from, int to) {
  return (call * ranks + from) * ranks + to;
}

typedef void Collective(uint64_t* out, uint64_t* in, size_t words, uint64_t call);

static void all_to_all(uint64_t* out, uint64_t* in, size_t words, uint64_t call) {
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

static void all_reduce(uint64_t* out, uint64_t* in, size_t words, uint64_t call) {
  out[0] = out[words - 1] = call;
  MPI_Allreduce(out, in, (int)words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  if (in[0] != call * ranks || in[words - 1] != call * ranks) fail("a sum is wrong");
}

// The ranks take turns at being the root.
static void broadcast(uint64_t* out, uint64_t* in, size_t words, uint64_t call) {
  const int root = (int)(call % ranks);
  uint64_t* block = rank == root ? out : in;
  out[0] = out[words - 1] = call;
  MPI_Bcast(block, (int)words, MPI_UINT64_T, root, MPI_COMM_WORLD);
  if (block[0] != call || block[words - 1] != call) fail("a block arrived with wrong bytes");
}

// Returns the seconds that a call takes. Null stands for a barrier.
static double repeat(Collective* collective, uint64_t* out, size_t words, double duration) {
  const double start = MPI_Wtime();
  uint64_t call = 0;
  for (int go_on = 1; go_on;) {
    for (int i = 0; i < kCallsPerBatch; ++i, ++call) {
      if (collective == NULL) {
        MPI_Barrier(MPI_COMM_WORLD);
      } else {
        collective(out, out + words * ranks, words, call);
      }
    }
    go_on = MPI_Wtime() < start + duration;
    MPI_Bcast(&go_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  return (MPI_Wtime() - start) / (double)call;
}

static void measure(char* request) {
  if (strcmp(request, "hot") == 0) return;  // as all buffers are here
  const char* test = strsep(&request, ":");
  const long size = request == NULL ? 0 : strtol(request, NULL, 10);
  if (size < 8 || size > 1 << 24 || size % 8 != 0) fail("a size is whole words, up to 16 MiB");
  Collective* collective = strcmp(test, "alltoall") == 0 ? all_to_all : NULL;
  if (strcmp(test, "allreduce") == 0) collective = all_reduce;
  if (strcmp(test, "broadcast") == 0) collective = broadcast;
  if (collective == NULL && strcmp(test, "barrier") != 0) fail("there is no such test");
  const size_t words = size / sizeof(uint64_t);
  uint64_t* out = calloc(2 * words * ranks, sizeof *out);
  if (out == NULL) fail("out of memory");
  repeat(collective, out, words, seconds / 5);
  MPI_Barrier(MPI_COMM_WORLD);
  const double line_before = time_cache_line();
  const double mean = repeat(collective, out, words, seconds);
  MPI_Barrier(MPI_COMM_WORLD);
  const double line_after = time_cache_line();
  if (rank == 0) {
    printf("{\"test\": \"%s\", \"size\": %ld, \"fresh\": 0, \"line\": [%g, %g], \"mean\": %g}\n",
           test, size, line_before, line_after, mean * 1e6);
  }
  free(out);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc < 3) fail("usage: mpirun mpi_crowd SECONDS TEST:BYTES...");
  open_placement();
  seconds = strtod(argv[1], NULL);
  for_each_request(argc - 2, argv + 2, measure);
  close_placement();
  MPI_Finalize();
  return 0;
}
