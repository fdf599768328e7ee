// The MPI test program: runs groups of cases, less the cases named with a minus sign.
//
//   check GROUP... [-CASE...]
//
// Its last line has what the driver needs to tell which way the payload went.

#include "check.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank;
int ranks;
int partner;
bool leads;
const size_t kProtocolSizes[kProtocolSizeCount] = {24, 3000, 300 * kKiB + 1};

static const struct {
  const char* name;
  const Case* cases;
} kGroups[] = {
    {"point_to_point", kPointToPointCases},
    {"probes", kProbeCases},
    {"collectives", kCollectiveCases},
    {"semantics", kSemanticsCases},
    {"one_sided", kOneSidedCases},
    {"datatypes", kDatatypeCases},
    {"device", kDeviceCases},
    {"mistakes", kMistakeCases},
    {"threads", kThreadCases},
    {"flood", kFloodCases},
    {"backlog", kBacklogCases},
    {"huge", kHugeCases},
};

static const char* current_case = "start";
static bool on_this_host[kMaxRanks];
static atomic_ullong local_payload;
static atomic_ullong remote_payload;

void fail(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: rank %d, case %s: failed: %s\n", file, line, rank, current_case,
          condition);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

int ranks_on_this_host(void) {
  int count = 0;
  for (int other = 0; other < ranks; ++other) count += on_this_host[other];
  return count;
}

void* allocate(size_t size) {
  void* memory = calloc(size + 1, 1);
  CHECK(memory != NULL);
  return memory;
}

static uint64_t pattern(size_t offset, int origin, int seed) {
  const uint64_t word = ((uint64_t)seed << 44 | (uint64_t)origin << 36) + offset + 1;
  const uint64_t mixed = word * 0x9e3779b97f4a7c15U;
  return mixed ^ mixed >> 32 ^ mixed >> 56;
}

void fill(void* buffer, size_t size, int origin, int seed) {
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = pattern(offset, origin, seed);
    if (size - offset >= sizeof word) {
      memcpy((char*)buffer + offset, &word, sizeof word);
    } else {
      memcpy((char*)buffer + offset, &word, size - offset);
    }
  }
}

void* make_payload(size_t size, int seed) {
  void* buffer = allocate(size);
  fill(buffer, size, rank, seed);
  return buffer;
}

void verify(const void* buffer, size_t size, int origin, int seed) {
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = pattern(offset, origin, seed);
    const char* got = (const char*)buffer + offset;
    const bool payload_is_right = size - offset >= sizeof word
                                      ? memcmp(got, &word, sizeof word) == 0
                                      : memcmp(got, &word, size - offset) == 0;
    if (!payload_is_right) {
      fprintf(stderr, "wrong bytes at %zu of %zu, from rank %d with seed %d\n", offset, size,
              origin, seed);
    }
    CHECK(payload_is_right);
  }
  tally(size, origin);
}

void tally(size_t size, int origin) {
  if (origin != rank) *(on_this_host[origin] ? &local_payload : &remote_payload) += size;
}

void check_status(const MPI_Status* status, int source, int tag, size_t size) {
  int count = -1;
  MPI_Get_count(status, MPI_BYTE, &count);
  CHECK(status->MPI_SOURCE == source);
  CHECK(status->MPI_TAG == tag);
  CHECK((size_t)count == size);
}

// MPI_STATUSES_IGNORE draws a false warning from GCC with MPICH's header.
void wait_all(int count, MPI_Request* requests) {
  MPI_Status* statuses = allocate(count * sizeof *statuses);
  MPI_Waitall(count, requests, statuses);
  free(statuses);
}

void send_payload(size_t size, int destination, int tag) {
  void* buffer = make_payload(size, tag);
  MPI_Send(buffer, (int)size, MPI_BYTE, destination, tag, MPI_COMM_WORLD);
  memset(buffer, 0xee, size);  // the buffer is ours again: the transport must not still need it
  free(buffer);
}

void receive_payload(size_t size, int source, int tag) {
  void* buffer = allocate(size);
  MPI_Status status;
  MPI_Recv(buffer, (int)size, MPI_BYTE, source, tag, MPI_COMM_WORLD, &status);
  check_status(&status, source, tag, size);
  verify(buffer, size, source, tag);
  free(buffer);
}

void start_send(Sends* sends, size_t size, int destination, int tag) {
  CHECK(sends->count < kMaxSends);
  const int i = sends->count++;
  sends->buffers[i] = make_payload(size, tag);
  MPI_Isend(sends->buffers[i], (int)size, MPI_BYTE, destination, tag, MPI_COMM_WORLD,
            &sends->requests[i]);
}

void finish_sends(Sends* sends) {
  wait_all(sends->count, sends->requests);
  while (sends->count > 0) free(sends->buffers[--sends->count]);
}

static void find_neighbours(void) {
  static char hosts[kMaxRanks][MPI_MAX_PROCESSOR_NAME];
  char host[MPI_MAX_PROCESSOR_NAME] = "";
  int length = 0;
  MPI_Get_processor_name(host, &length);
  MPI_Allgather(host, sizeof host, MPI_CHAR, hosts, sizeof host, MPI_CHAR, MPI_COMM_WORLD);
  for (int other = 0; other < ranks; ++other) on_this_host[other] = strcmp(hosts[other], host) == 0;
}

static bool maps_file(const char* name) {
  FILE* maps = fopen("/proc/self/maps", "re");
  CHECK(maps != NULL);
  char line[1024];
  bool found = false;
  while (!found && fgets(line, sizeof line, maps)) found = strstr(line, name) != NULL;
  fclose(maps);
  return found;
}

static bool has_argument(char** arguments, const char* prefix, const char* name) {
  const size_t skip = strlen(prefix);
  for (; *arguments != NULL; ++arguments) {
    if (strncmp(*arguments, prefix, skip) == 0 && strcmp(*arguments + skip, name) == 0) return true;
  }
  return false;
}

static void run_case(const Case* one) {
  const double start = MPI_Wtime();
  current_case = one->name;
  if (rank == 0) printf("%s ", one->name);
  one->run();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("passed in %.2f s\n", MPI_Wtime() - start);
}

static void report(void) {
  // Weft's shared memory exists only between connected peers.
  for (int shift = 1; shift < ranks; ++shift) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + shift) % ranks, 0, NULL, 0, MPI_BYTE,
                 (rank + ranks - shift) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  const bool off_shm = ranks_on_this_host() > 1 && !maps_file("/memfd:weft");
  const unsigned long long mine[] = {local_payload, remote_payload, off_shm,
                                     maps_file("/mca_pml_weft.so")};
  unsigned long long sums[4];
  MPI_Reduce(mine, sums, 4, MPI_UNSIGNED_LONG_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank != 0) return;
  printf(
      "{\"local_payload\": %llu, \"remote_payload\": %llu, \"ranks_off_weft_shm\": %llu, "
      "\"ranks_on_pml_weft\": %llu}\n",
      sums[0], sums[1], sums[2], sums[3]);
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IONBF, 0);  // so that a hang shows its case
  const bool threaded = has_argument(argv, "", "threads");
  const int level = threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int granted = 0;
  MPI_Init_thread(&argc, &argv, level, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  CHECK(granted >= level);
  CHECK(ranks % 2 == 0 && ranks <= kMaxRanks);
  partner = (rank + ranks / 2) % ranks;
  leads = rank < partner;
  find_neighbours();

  for (size_t i = 0; i < sizeof kGroups / sizeof *kGroups; ++i) {
    if (!has_argument(argv, "", kGroups[i].name)) continue;
    for (const Case* one = kGroups[i].cases; one->name != NULL; ++one) {
      if (!has_argument(argv, "-", one->name)) run_case(one);
    }
  }
  current_case = "end";
  report();
  MPI_Finalize();
  return 0;
}
