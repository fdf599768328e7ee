// The 8-byte latency of ranks 0 and 1, which share a host, while both also send to rank 2 on
// another host, and while they do not. Prints one line of JSON for each pair of slices.
//
//   mpi_mixed ROUNDS SECONDS
//
// Rank 2 mostly sleeps, so that the other two keep their cores.
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kRemote = 2, kDataTag = 0, kEndTag, kMaxSamples = 1 << 20, kNapMicroseconds = 20000 };
enum Order { kGoOn, kSendRemote, kStop };

static const double kRemoteInterval = 0.5e-3;
static const double kSettleSeconds = 0.005;

static int rank;
static float samples[kMaxSamples];

static int compare_samples(const void* left, const void* right) {
  const float a = *(const float*)left;
  const float b = *(const float*)right;
  return (a > b) - (a < b);
}

static void send_word(uint64_t word, int to, int tag) {
  MPI_Send(&word, 1, MPI_UINT64_T, to, tag, MPI_COMM_WORLD);
}

static uint64_t receive_word(int from) {
  uint64_t word = 0;
  MPI_Recv(&word, 1, MPI_UINT64_T, from, kDataTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return word;
}

// Returns the median half round trip, in microseconds.
static double lead(double seconds, bool with_remote) {
  double now = MPI_Wtime();
  double remote_due = now;
  size_t count = 0;
  for (const double end = now + seconds; now < end && count < kMaxSamples; ++count) {
    const enum Order order = with_remote && now >= remote_due ? kSendRemote : kGoOn;
    send_word(order, 1, kDataTag);
    const double sent = MPI_Wtime();
    samples[count] = (float)((sent - now) / 2);
    now = sent;
    if (order == kSendRemote) {
      send_word(order, kRemote, kDataTag);
      remote_due = now + kRemoteInterval;
    }
    if (receive_word(1) != order) MPI_Abort(MPI_COMM_WORLD, 1);
  }
  qsort(samples, count, sizeof *samples, compare_samples);
  return samples[count / 2] * 1e6;
}

static void follow(void) {
  for (uint64_t order; (order = receive_word(0)) != kStop;) {
    send_word(order, 0, kDataTag);
    if (order == kSendRemote) send_word(order, kRemote, kDataTag);
  }
}

static void drain_between_naps(void) {
  for (int senders = 2; senders > 0;) {
    int waiting = 0;
    uint64_t word = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &waiting, &status);
    if (waiting) {
      MPI_Recv(&word, 1, MPI_UINT64_T, status.MPI_SOURCE, status.MPI_TAG, MPI_COMM_WORLD, &status);
      senders -= status.MPI_TAG == kEndTag;
    } else {
      usleep(kNapMicroseconds);
    }
  }
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks != 3 || argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
  const double seconds = strtod(argv[2], NULL);

  if (rank == 0) {
    for (long rounds = strtol(argv[1], NULL, 10); rounds > 0; --rounds) {
      const double with = lead(seconds, true);
      lead(kSettleSeconds, false);
      printf("{\"with\": %g, \"without\": %g}\n", with, lead(seconds, false));
    }
    send_word(kStop, 1, kDataTag);
  }
  if (rank == 1) follow();
  rank == kRemote ? drain_between_naps() : send_word(0, kRemote, kEndTag);
  MPI_Finalize();
  return 0;
}
