// Measures two MPI ranks, and prints one line of JSON for each test.
//
//   mpi_bench SECONDS [hot|fresh|TEST:BYTES|@PIPES]...
//
// Each test runs for SECONDS, after a warm-up of a fifth of that. Every message is checked. With
// `hot` buffers only a stamp at each end changes from one message to the next, and the bytes in
// between are checked after the last. With `fresh` ones every byte is written and read each time.
// Either word holds for the tests after it. A strided test spreads its words over twice the room.

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "placement.h"
#include "requests.h"

enum {
  kDataTag,
  kControlTag,
  kFirstOtherTag,
  kOtherMessages = 10000,
  kStampSize = sizeof(uint64_t),
  kMaxWindow = 64,
  kMaxSamples = 1 << 22,
  kRoundTripBatch = 32,
  kBurst = 16,
};

static const double kWarmUpShare = 0.2;
static const double kComputeSeconds = 0.02;

static int rank;
static int peer;
static double seconds;
static bool fresh;
static float* all_samples;
static size_t spacing = 1;  // of a message's words
static char figures[512];   // of the last test, on the rank that took them

static _Noreturn void fail(const char* why) {
  fprintf(stderr, "mpi_bench: %s\n", why);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

// Unlike MPI_Wtime, this clock is the same in every process of a machine.
static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void* allocate(size_t size) {
  void* memory = NULL;
  if (posix_memalign(&memory, 4096, size) != 0) fail("out of memory");
  return memset(memory, 0, size);
}

// Payloads. Word i of a message is its number plus i.

static inline void write_spaced(uint64_t* message, size_t size, uint64_t number, size_t step) {
  for (size_t i = 0; i * kStampSize < size; ++i) message[i * step] = number + i;
}

static void write_words(uint64_t* message, size_t size, uint64_t number) {
  spacing == 1 ? write_spaced(message, size, number, 1) : write_spaced(message, size, number, 2);
}

static bool words_match(const uint64_t* message, size_t first, size_t end, uint64_t number) {
  uint64_t difference = 0;
  for (size_t i = first; i < end && spacing == 1; ++i) difference |= message[i] ^ (number + i);
  for (size_t i = first; i < end && spacing == 2; ++i) difference |= message[2 * i] ^ (number + i);
  return difference == 0;
}

static size_t last_word(size_t size) {
  return (size - 1) / kStampSize;
}

static void write_message(uint64_t* message, size_t size, uint64_t number) {
  if (fresh) {
    write_words(message, size, number);
  } else {
    message[0] = number;
    message[last_word(size) * spacing] = number + last_word(size);
  }
}

static void check_message(const uint64_t* message, size_t size, uint64_t number) {
  const size_t last = last_word(size);
  const size_t tail = size - last * kStampSize;
  const uint64_t expected = number + last;
  const bool last_matches = tail == kStampSize ? message[last * spacing] == expected
                                               : memcmp(message + last, &expected, tail) == 0;
  if (!last_matches || !words_match(message, 0, fresh || last == 0 ? last : 1, number)) {
    fail("a message arrived with wrong bytes");
  }
}

// A buffer for each message in flight, in each direction.
typedef struct {
  size_t size;
  int count;
  uint64_t* out[kMaxWindow];
  uint64_t* in[kMaxWindow];
} Buffers;

static Buffers make_buffers(size_t size, int count) {
  Buffers buffers = {.size = size, .count = count};
  const size_t stride = (size * spacing + 63) / 64 * 64 / kStampSize;
  uint64_t* memory = allocate(2 * count * stride * kStampSize);
  for (int i = 0; i < count; ++i) {
    buffers.out[i] = memory + i * stride;
    buffers.in[i] = memory + (count + i) * stride;
    write_words(buffers.out[i], size, i);
  }
  return buffers;
}

static void check_and_free(Buffers* buffers, bool received) {
  for (int i = 0; i < buffers->count && received && !fresh; ++i) {
    if (!words_match(buffers->in[i], 1, last_word(buffers->size), i)) {
      fail("a message arrived with wrong bytes between its stamps");
    }
  }
  free(buffers->out[0]);
}

// One rank's clock decides for both whether a test goes on.
static bool agree(int decider, bool go_on) {
  char word = (char)go_on;
  if (rank == decider) {
    MPI_Send(&word, 1, MPI_CHAR, peer, kControlTag, MPI_COMM_WORLD);
  } else {
    MPI_Recv(&word, 1, MPI_CHAR, peer, kControlTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  return word != 0;
}

static int compare_samples(const void* left, const void* right) {
  const float a = *(const float*)left;
  const float b = *(const float*)right;
  return (a > b) - (a < b);
}

static void record_delays(float* samples, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += samples[i];
  qsort(samples, count, sizeof *samples, compare_samples);
  snprintf(figures, sizeof figures,
           "\"samples\": %zu, \"mean\": %g, \"p50\": %g, \"p99\": %g, \"p99.9\": %g, \"max\": %g",
           count, sum / (double)count * 1e6, samples[count / 2] * 1e6,
           samples[count * 99 / 100] * 1e6, samples[count * 999 / 1000] * 1e6,
           samples[count - 1] * 1e6);
}

static void send_numbered(const Buffers* buffers, uint64_t number) {
  write_message(buffers->out[0], buffers->size, number);
  MPI_Send(buffers->out[0], (int)buffers->size, MPI_BYTE, peer, kDataTag, MPI_COMM_WORLD);
}

static void receive_numbered(const Buffers* buffers, uint64_t number) {
  MPI_Recv(buffers->in[0], (int)buffers->size, MPI_BYTE, peer, kDataTag, MPI_COMM_WORLD,
           MPI_STATUS_IGNORE);
  check_message(buffers->in[0], buffers->size, number);
}

// A batch of large messages would outlast the test.
static int trips_per_batch(size_t size) {
  return size <= 1 << 20 ? kRoundTripBatch : 2;
}

// Takes half round trips on rank 0, which reads the clock while a message is under way so that
// the reading costs the round trip nothing. Returns how many it took.
static size_t ping_pong(const Buffers* buffers, double duration, float* samples) {
  const double end = now() + duration;
  size_t count = 0;
  uint64_t number = 0;
  do {
    double previous = 0;
    for (int i = 0; i <= trips_per_batch(buffers->size); ++i, ++number) {
      if (rank == 0) {
        send_numbered(buffers, number);
        const double sent = now();
        if (i > 0) samples[count++] = (float)((sent - previous) / 2);
        previous = sent;
        receive_numbered(buffers, number);
      } else {
        receive_numbered(buffers, number);
        send_numbered(buffers, number);
      }
    }
  } while (agree(0, now() < end && count + kRoundTripBatch <= kMaxSamples));
  return count;
}

static void measure_latency(size_t size, float* samples) {
  Buffers buffers = make_buffers(size, 1);
  ping_pong(&buffers, seconds * kWarmUpShare, samples);
  const size_t count = ping_pong(&buffers, seconds, samples);
  check_and_free(&buffers, true);
  if (rank == 0) record_delays(samples, count);
}

// The latency while each rank has many receives posted, or messages unexpected, with other tags.
static void measure_behind_queue(size_t size, bool posted, float* samples) {
  static MPI_Request requests[kOtherMessages];
  static int words[kOtherMessages];
  for (int i = 0; i < kOtherMessages; ++i) {
    words[i] = posted ? -1 : i;
    if (posted) {
      MPI_Irecv(&words[i], 1, MPI_INT, peer, kFirstOtherTag + i, MPI_COMM_WORLD, &requests[i]);
    } else {
      MPI_Isend(&words[i], 1, MPI_INT, peer, kFirstOtherTag + i, MPI_COMM_WORLD, &requests[i]);
    }
  }
  measure_latency(size, samples);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; i < kOtherMessages; ++i) {
    int word = posted ? i : -1;
    if (posted) {
      MPI_Send(&word, 1, MPI_INT, peer, kFirstOtherTag + i, MPI_COMM_WORLD);
    } else {
      MPI_Recv(&word, 1, MPI_INT, peer, kFirstOtherTag + i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    if (word != words[i]) fail("a message matched the wrong receive");
  }
}

// Streams windows of messages from rank 0, or from both. Returns messages a second.
static double stream(const Buffers* buffers, bool both_ways, double duration) {
  const bool sends = both_ways || rank == 0;
  const bool receives = both_ways || rank == 1;
  const int size = (int)buffers->size;
  const int elements = spacing == 1 ? size : 1;
  MPI_Datatype type = MPI_BYTE;
  if (spacing != 1) {
    MPI_Type_vector(size / kStampSize, 1, (int)spacing, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
  }
  const double start = now();
  uint64_t number = 0;
  do {
    MPI_Request requests[2 * kMaxWindow];
    int count = 0;
    for (int i = 0; i < buffers->count && receives; ++i) {
      MPI_Irecv(buffers->in[i], elements, type, peer, kDataTag, MPI_COMM_WORLD, &requests[count++]);
    }
    for (int i = 0; i < buffers->count && sends; ++i) {
      write_message(buffers->out[i], size, number + i);
      MPI_Isend(buffers->out[i], elements, type, peer, kDataTag, MPI_COMM_WORLD,
                &requests[count++]);
    }
    MPI_Status statuses[2 * kMaxWindow];
    MPI_Waitall(count, requests, statuses);
    for (int i = 0; i < buffers->count && receives; ++i) {
      check_message(buffers->in[i], size, number + i);
    }
    number += buffers->count;
  } while (agree(1, now() < start + duration));
  const double took = now() - start;
  if (spacing != 1) MPI_Type_free(&type);
  return (double)number * (both_ways ? 2 : 1) / took;
}

static int window_for(size_t size) {
  if (size < 64 << 10) return kMaxWindow;
  if (size < 1 << 20) return 16;
  return size <= 16 << 20 ? 8 : 2;
}

static void measure_stream(size_t size, bool both_ways) {
  Buffers buffers = make_buffers(size, window_for(size));
  stream(&buffers, both_ways, seconds * kWarmUpShare);
  const double rate = stream(&buffers, both_ways, seconds);
  check_and_free(&buffers, both_ways || rank == 1);
  if (rank != 0) return;
  snprintf(figures, sizeof figures, "\"window\": %d, \"M/s\": %g, \"GB/s\": %g", buffers.count,
           rate * 1e-6, rate * (double)size * 1e-9);
}

// Rank 0 sends a burst and then computes without a call, so whatever the transport held back for
// packing has to leave by itself. Rank 1 takes the delay of the burst's last message.
static void measure_flush(size_t size, float* samples) {
  Buffers buffers = make_buffers(size, 1);
  const double end = now() + seconds;
  size_t count = 0;
  uint64_t number = 0;
  do {
    double sent = 0;
    if (rank == 0) {
      for (int i = 0; i < kBurst; ++i) {
        sent = now();
        send_numbered(&buffers, number++);
      }
      while (now() < sent + kComputeSeconds) continue;
      MPI_Send(&sent, 1, MPI_DOUBLE, peer, kControlTag, MPI_COMM_WORLD);
    } else {
      for (int i = 0; i < kBurst; ++i) receive_numbered(&buffers, number++);
      const double arrived = now();
      MPI_Recv(&sent, 1, MPI_DOUBLE, peer, kControlTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      samples[count++] = (float)(arrived - sent);
    }
  } while (agree(1, now() < end && count < kMaxSamples));
  check_and_free(&buffers, rank == 1);
  if (rank == 1) record_delays(samples, count);
}

// Rank 0 starts a send and then computes without a call. Rank 1 takes the delay of the message.
static void measure_overlap(size_t size, float* samples) {
  Buffers buffers = make_buffers(size, 1);
  const double end = now() + seconds;
  size_t count = 0;
  do {
    double sent = 0;
    if (rank == 0) {
      MPI_Request request;
      write_message(buffers.out[0], size, count++);
      sent = now();
      MPI_Isend(buffers.out[0], (int)size, MPI_BYTE, peer, kDataTag, MPI_COMM_WORLD, &request);
      while (now() < sent + kComputeSeconds / 4) continue;
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      MPI_Send(&sent, 1, MPI_DOUBLE, peer, kControlTag, MPI_COMM_WORLD);
    } else {
      receive_numbered(&buffers, count);
      const double arrived = now();
      MPI_Recv(&sent, 1, MPI_DOUBLE, peer, kControlTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      samples[count++] = (float)(arrived - sent);
    }
  } while (agree(1, now() < end && count < kMaxSamples));
  check_and_free(&buffers, rank == 1);
  if (rank == 1) record_delays(samples, count);
}

static void measure(char* request) {
  if (strcmp(request, "fresh") == 0 || strcmp(request, "hot") == 0) {
    fresh = strcmp(request, "fresh") == 0;
    return;
  }
  float* samples = all_samples;
  char test[24];
  const char* colon = strchr(request, ':');
  const long size = colon == NULL ? 0 : strtol(colon + 1, NULL, 10);
  if (size < 1 || size > 1 << 30) fail("a test is NAME:BYTES, with 1 B to 1 GiB");
  snprintf(test, sizeof test, "%.*s", (int)(colon - request), request);

  spacing = strncmp(test, "strided", strlen("strided")) == 0 ? 2 : 1;
  if (spacing != 1 && size % kStampSize != 0) fail("a strided size is whole words");
  figures[0] = '\0';
  const double line_before = time_cache_line();
  if (strcmp(test, "latency") == 0) {
    measure_latency(size, samples);
  } else if (strcmp(test, "posted") == 0 || strcmp(test, "unexpected") == 0) {
    measure_behind_queue(size, strcmp(test, "posted") == 0, samples);
  } else if (strcmp(test, "rate") == 0 || strcmp(test, "bandwidth") == 0 ||
             strcmp(test, "strided") == 0) {
    measure_stream(size, false);
  } else if (strcmp(test, "duplex") == 0 || strcmp(test, "strided-duplex") == 0) {
    measure_stream(size, true);
  } else if (strcmp(test, "flush") == 0) {
    measure_flush(size, samples);
  } else if (strcmp(test, "overlap") == 0) {
    measure_overlap(size, samples);
  } else {
    fail("there is no such test: ./dev bench --help lists them");
  }
  MPI_Barrier(MPI_COMM_WORLD);  // no message is left that needs this rank's calls
  const double line_after = time_cache_line();
  if (figures[0] != '\0') {
    printf("{\"test\": \"%s\", \"size\": %ld, \"fresh\": %d, \"line\": [%g, %g], %s}\n", test, size,
           fresh, line_before, line_after, figures);
  }
  fflush(stdout);
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 2 || argc < 3)
    fail("usage: mpirun -n 2 mpi_bench SECONDS [hot|fresh|TEST:BYTES|@PIPES]...");
  peer = 1 - rank;
  seconds = strtod(argv[1], NULL);

  all_samples = allocate(kMaxSamples * sizeof *all_samples);
  open_placement();
  MPI_Barrier(MPI_COMM_WORLD);
  for_each_request(argc - 2, argv + 2, measure);
  free(all_samples);
  close_placement();
  MPI_Finalize();
  return 0;
}
