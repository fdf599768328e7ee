// What Weft costs as a job grows, measured through libfabric. Prints one line of JSON.
//
//   scale idle SECONDS LOCAL REMOTE   the latency of a local pair, alone and then with that many
//                                     idle peers connected to both, over shm and over UDP
//   scale memory RANKS                the most memory that a rank gains by talking to all others
//   scale startup PLUGIN              the time from fi_getinfo to the first message

#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "node.h"
#include "support.h"

enum { kMaxRanks = 256, kTripsPerSample = 16, kMaxSamples = 1 << 20, kLargest = 1 << 20 };
static const uint64_t kLastBall = UINT64_MAX;

static struct {
  pthread_barrier_t barrier;
  struct sockaddr_in names[kMaxRanks];
  double figures[kMaxRanks];
} * shared;

static int ranks;
static double seconds;
static int idle_peers[2];  // local, remote
static const char* plugin;

static Node node;
static struct fid_ep* endpoint;
static double samples[kMaxSamples];
static uint64_t outgoing[kLargest / sizeof(uint64_t)];
static uint64_t incoming[kLargest / sizeof(uint64_t)];

static void meet(void) {
  pthread_barrier_wait(&shared->barrier);
}

static void open_rank(int rank, enum fi_wait_obj wait) {
  node = open_node("weft", "127.0.0.1", NULL, wait);
  endpoint = open_endpoint(&node);
  size_t size = sizeof *shared->names;
  check(fi_getname(&endpoint->fid, &shared->names[rank], &size), "fi_getname");
}

// Their indices in the address vector are their ranks.
static void insert_ranks(int count) {
  const int inserted = fi_av_insert(node.addresses, shared->names, count, NULL, 0, NULL);
  check(inserted == count ? 0 : -FI_EINVAL, "fi_av_insert");
}

static void poll_for_completion(void) {
  struct fi_cq_entry entry;
  ssize_t result = -FI_EAGAIN;
  while (result == -FI_EAGAIN) result = fi_cq_read(node.queue, &entry, 1);
  check(result, "an operation");
}

static void sleep_for_completion(void) {
  struct fi_cq_entry entry;
  check(fi_cq_sread(node.queue, &entry, 1, NULL, kPatienceMilliseconds), "an operation");
}

static void send_word(uint64_t word, fi_addr_t to) {
  check(fi_inject(endpoint, &word, sizeof word, to), "fi_inject");
}

static uint64_t receive_word(void) {
  check(fi_recv(endpoint, incoming, sizeof *incoming, NULL, FI_ADDR_UNSPEC, NULL), "fi_recv");
  poll_for_completion();
  return *incoming;
}

// Returns half a round trip, in microseconds, on rank 0.
static double ping_pong(int rank) {
  if (rank == 1) {
    for (uint64_t ball = receive_word(); ball != kLastBall; ball = receive_word())
      send_word(ball, 0);
    return 0;
  }
  size_t count = 0;
  uint64_t ball = 0;
  double last = now();
  const double end = last + seconds;
  do {
    for (int i = 0; i < kTripsPerSample; ++i) {
      send_word(++ball, 1);
      check(receive_word() == ball ? 0 : -EBADMSG, "receiving");
    }
    const double time = now();
    samples[count++] = (time - last) / (2 * kTripsPerSample);
    last = time;
  } while (last < end && count < kMaxSamples);
  send_word(kLastBall, 1);
  return median(samples, count) * 1e6;
}

static void play_busy_pair(int rank) {
  pin(rank);
  open_rank(rank, FI_WAIT_NONE);
  meet();
  insert_ranks(2);
  const double alone = ping_pong(rank);
  meet();
  for (int i = 0; i < idle_peers[0] + idle_peers[1]; ++i) receive_word();
  meet();
  const double among = ping_pong(rank);
  meet();
  if (rank == 0) printf("{\"alone\": %g, \"among\": %g}\n", alone, among);
}

// Each of many endpoints greets both of the pair. Then the process makes no more calls.
static void play_idle_peers(bool remote) {
  if (remote) setenv("FI_WEFT_LINKS", "udp", 1);
  meet();
  meet();
  node = open_node("weft", "127.0.0.1", NULL, FI_WAIT_NONE);
  insert_ranks(2);
  for (int i = 0; i < idle_peers[remote]; ++i) {
    endpoint = open_endpoint(&node);
    send_word(0, 0);
    send_word(0, 1);
  }
  meet();
  meet();
}

static void play_idle(int rank) {
  if (rank < 2) {
    play_busy_pair(rank);
  } else {
    play_idle_peers(rank == 3);
  }
}

// In MiB. A page that several processes map is divided among them.
static double private_and_shared_memory(void) {
  FILE* file = fopen("/proc/self/smaps_rollup", "re");
  check_call(file != NULL ? 0 : -1, "/proc/self/smaps_rollup");
  double kibibytes = 0;
  for (char line[128]; fgets(line, sizeof line, file) != NULL;) {
    if (strstr(line, "Pss_Anon:") != NULL || strstr(line, "Pss_Shmem:") != NULL) {
      kibibytes += strtod(strchr(line, ':') + 1, NULL);
    }
  }
  fclose(file);
  check(kibibytes > 0 ? 0 : -ENODATA, "reading Pss_Anon");
  return kibibytes / 1024;
}

// Loads libfabric's providers, whose cost is not Weft's.
static void start_libfabric(void) {
  struct fi_param* parameters = NULL;
  int count = 0;
  check(fi_getparams(&parameters, &count), "fi_getparams");
  fi_freeparams(parameters);
}

static void exchange(fi_addr_t to, size_t size, int count) {
  const size_t words = size / sizeof(uint64_t);
  for (int i = 0; i < count; ++i) {
    check(fi_recv(endpoint, incoming + i * words, size, NULL, FI_ADDR_UNSPEC, NULL), "fi_recv");
    check(fi_send(endpoint, outgoing + i * words, size, NULL, to, NULL), "fi_send");
  }
  for (int i = 0; i < 2 * count; ++i) sleep_for_completion();
  check(memcmp(incoming, outgoing, size * count) == 0 ? 0 : -EBADMSG, "receiving");
  memset(incoming, 0, size * count);
}

// Each pair moves enough of each size to touch all that a connection can come to hold.
static void play_memory(int rank) {
  for (size_t i = 0; i < sizeof outgoing / sizeof *outgoing; ++i) outgoing[i] = incoming[i] = i;
  start_libfabric();
  meet();
  const double before = private_and_shared_memory();
  open_rank(rank, FI_WAIT_UNSPEC);
  meet();
  insert_ranks(ranks);
  for (int step = 1; step < ranks; ++step) {
    const fi_addr_t to = (rank + step) % ranks;
    exchange(to, 512, 256);
    exchange(to, 16 << 10, 16);
    exchange(to, kLargest, 1);
    meet();
  }
  shared->figures[rank] = private_and_shared_memory() - before;
  meet();
}

static void play_startup(int rank) {
  pin(rank);
  const double before_loading = now();
  check(dlopen(plugin, RTLD_NOW) != NULL ? 0 : -ENOENT, plugin);
  const double loading = now() - before_loading;
  start_libfabric();
  meet();
  const double start = now();
  open_rank(rank, FI_WAIT_NONE);
  meet();
  insert_ranks(2);
  send_word(rank, 1 - rank);
  check(receive_word() == 1U - rank ? 0 : -EBADMSG, "receiving");
  shared->figures[rank] = (loading + now() - start) * 1e3;
  meet();
}

// Returns the greatest of the ranks' figures.
static double run_ranks(int count, void (*play)(int rank)) {
  check(count >= 2 && count <= kMaxRanks ? 0 : -ERANGE, "the number of ranks");
  ranks = count;
  shared = allocate_shared(sizeof *shared);
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  check(-pthread_barrier_init(&shared->barrier, &between_processes, count), "making a barrier");
  run_children(count, play);
  double greatest = 0;
  for (int rank = 0; rank < count; ++rank) {
    if (shared->figures[rank] > greatest) greatest = shared->figures[rank];
  }
  return greatest;
}

static void allow_all_descriptors(void) {
  struct rlimit limit;
  check_call(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  check_call(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

int main(int argc, char** argv) {
  allow_all_descriptors();
  if (argc == 5 && strcmp(argv[1], "idle") == 0) {
    seconds = strtod(argv[2], NULL);
    for (int i = 0; i < 2; ++i) idle_peers[i] = (int)strtol(argv[3 + i], NULL, 10);
    run_ranks(4, play_idle);
  } else if (argc == 3 && strcmp(argv[1], "memory") == 0) {
    printf("{\"MiB\": %g}\n", run_ranks((int)strtol(argv[2], NULL, 10), play_memory));
  } else if (argc == 3 && strcmp(argv[1], "startup") == 0) {
    plugin = argv[2];
    printf("{\"ms\": %g}\n", run_ranks(2, play_startup));
  } else {
    fputs("usage: scale idle SECONDS LOCAL REMOTE | memory RANKS | startup PLUGIN\n", stderr);
    return 2;
  }
  return 0;
}
