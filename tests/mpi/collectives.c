// A collective may bring a block to a host once and pass it on from there, so these cases tally
// only what is sure to travel: blocks that are for one rank alone.

#include <stdlib.h>
#include <string.h>

#include "check.h"

static void check_copy(const void* buffer, size_t size, int origin, int seed) {
  void* expected = allocate(size);
  fill(expected, size, origin, seed);
  CHECK(memcmp(buffer, expected, size) == 0);
  free(expected);
}

static void broadcast(void) {
  for (int i = 0; i < kProtocolSizeCount; ++i) {
    const size_t size = kProtocolSizes[i];
    const int root = (ranks - 1) * i % ranks;
    void* buffer = make_payload(size, i);
    MPI_Bcast(buffer, (int)size, MPI_BYTE, root, MPI_COMM_WORLD);
    check_copy(buffer, size, root, i);
    free(buffer);
  }
}

static int64_t sum_below(int64_t end) {
  return end * (end - 1) / 2;
}

static void reductions(void) {
  for (int count = 1; count <= 100000; count *= 300) {
    int64_t* mine = allocate(count * sizeof *mine);
    int64_t* result = allocate(count * sizeof *result);
    for (int64_t i = 0; i < count; ++i) mine[i] = i + rank;

    MPI_Allreduce(mine, result, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int64_t i = 0; i < count; ++i) CHECK(result[i] == i * ranks + sum_below(ranks));
    MPI_Reduce(mine, result, count, MPI_INT64_T, MPI_MAX, 1, MPI_COMM_WORLD);
    for (int64_t i = 0; i < count && rank == 1; ++i) CHECK(result[i] == i + ranks - 1);
    MPI_Scan(mine, result, count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int64_t i = 0; i < count; ++i) CHECK(result[i] == i * (rank + 1) + sum_below(rank + 1));
    free(mine);
    free(result);
  }
}

static void gather_and_scatter(void) {
  for (int i = 0; i < kProtocolSizeCount; ++i) {
    const size_t size = kProtocolSizes[i];
    char* mine = make_payload(size, i);
    char* all = allocate(size * ranks);
    MPI_Gather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
    for (int from = 0; from < ranks && rank == 0; ++from) verify(all + from * size, size, from, i);

    memset(mine, 0, size);
    MPI_Scatter(all, (int)size, MPI_BYTE, mine, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD);
    check_copy(mine, size, rank, i);

    memset(all, 0, size * ranks);
    MPI_Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; ++from) check_copy(all + from * size, size, from, i);
    free(mine);
    free(all);
  }
}

static void exchange_blocks(size_t size, bool blocking) {
  char* out = allocate(size * ranks);
  char* in = allocate(size * ranks);
  for (int to = 0; to < ranks; ++to) fill(out + to * size, size, rank, to);
  if (blocking) {
    MPI_Alltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, MPI_COMM_WORLD);
  } else {
    MPI_Request requests[2];
    MPI_Ialltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE, MPI_COMM_WORLD, &requests[0]);
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[1]);
    wait_all(2, requests);
  }
  for (int from = 0; from < ranks; ++from) verify(in + from * size, size, from, rank);
  free(out);
  free(in);
}

static void all_to_all(void) {
  for (int i = 0; i < kProtocolSizeCount; ++i) exchange_blocks(kProtocolSizes[i], true);
}

static void nonblocking_all_to_all(void) {
  for (int i = 0; i < kProtocolSizeCount; ++i) exchange_blocks(kProtocolSizes[i], false);
}

static void split_communicators(void) {
  MPI_Comm pair;
  MPI_Comm_split(MPI_COMM_WORLD, leads ? rank : partner, rank, &pair);
  int sum = 0;
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, pair);
  CHECK(sum == rank + partner);
  MPI_Comm_free(&pair);
}

const Case kCollectiveCases[] = {
    {"broadcast", broadcast},
    {"reductions", reductions},
    {"gather_and_scatter", gather_and_scatter},
    {"all_to_all", all_to_all},
    {"nonblocking_all_to_all", nonblocking_all_to_all},
    {"split_communicators", split_communicators},
    {NULL, NULL},
};
