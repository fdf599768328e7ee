#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "check.h"

enum { kThreads = 4, kRounds = 6, kWindow = 30 };

static void on_every_thread(void* (*body)(void*)) {
  pthread_t threads[kThreads];
  int numbers[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    numbers[i] = i;
    CHECK(pthread_create(&threads[i], NULL, body, &numbers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
}

static size_t size_for(int tag) {
  return kProtocolSizes[tag % 10 == 0 ? 2 : tag % 2];
}

static void* exchange_own_tags(void* number) {
  const int first = *(int*)number * kWindow;
  for (int round = 0; round < kRounds; ++round) {
    Sends sends = {0};
    for (int tag = first; tag < first + kWindow; ++tag) {
      start_send(&sends, size_for(tag), partner, tag);
    }
    for (int tag = first; tag < first + kWindow; ++tag) {
      receive_payload(size_for(tag), partner, tag);
    }
    finish_sends(&sends);
  }
  return NULL;
}

static void concurrent_messages(void) {
  on_every_thread(exchange_own_tags);
}

static atomic_int claims[kThreads * kWindow];

static void* claim_any(void* number) {
  Sends sends = {0};
  for (int i = 0; i < kWindow; ++i) {
    const int tag = *(int*)number * kWindow + i;
    start_send(&sends, size_for(tag), partner, tag);
  }
  for (int i = 0; i < kWindow; ++i) {
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(partner, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
    const int tag = status.MPI_TAG;
    CHECK(tag >= 0 && tag < kThreads * kWindow);
    void* buffer = allocate(size_for(tag));
    MPI_Mrecv(buffer, (int)size_for(tag), MPI_BYTE, &message, MPI_STATUS_IGNORE);
    verify(buffer, size_for(tag), partner, tag);
    ++claims[tag];
    free(buffer);
  }
  finish_sends(&sends);
  return NULL;
}

// Threads race for the same messages, and each message goes to one of them.
static void concurrent_matched_probes(void) {
  on_every_thread(claim_any);
  for (int tag = 0; tag < kThreads * kWindow; ++tag) CHECK(claims[tag] == 1);
}

static MPI_Comm communicators[kThreads];

static void* reduce_on_own_communicator(void* number) {
  const int thread = *(int*)number;
  for (int round = 0; round < kRounds; ++round) {
    const int mine = thread * kRounds + round;
    int sum = 0;
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, communicators[thread]);
    CHECK(sum == mine * ranks);
  }
  return NULL;
}

static void concurrent_collectives(void) {
  for (int i = 0; i < kThreads; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &communicators[i]);
  on_every_thread(reduce_on_own_communicator);
  for (int i = 0; i < kThreads; ++i) MPI_Comm_free(&communicators[i]);
}

const Case kThreadCases[] = {
    {"concurrent_messages", concurrent_messages},
    {"concurrent_matched_probes", concurrent_matched_probes},
    {"concurrent_collectives", concurrent_collectives},
    {NULL, NULL},
};
