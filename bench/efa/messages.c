// efa_messages PROVIDER COUNT: passes 8 B tagged messages between two endpoints of this process, on
// the EFA model, and has callgrind dump its counts after each pattern. count_instructions.py runs
// it.
//
// It polls only after the device has come to rest, and only a queue that owes it a completion. So
// no count depends on how long the model takes, and a provider pays for just the polls it needs.

#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

#include "efa_model.h"
#include "node.h"
#include "support.h"

enum { kWindow = 64, kMostTries = 10000 };

typedef struct {
  Node node;
  struct fid_ep* endpoint;
  fi_addr_t peer;
  long owed;  // completions
} Side;

static Side sides[2];
static long polls;

static void settle(void) {
  CALLGRIND_TOGGLE_COLLECT;
  EFA_MODEL_FUNCTION(efa_model_settle)();
  CALLGRIND_TOGGLE_COLLECT;
}

static void poll_side(Side* side) {
  struct fi_cq_tagged_entry entries[kWindow];
  const ssize_t count = fi_cq_read(side->node.queue, entries, kWindow);
  ++polls;
  if (count == -FI_EAGAIN) return;
  check(count, "fi_cq_read");
  side->owed -= count;
}

// A side that owes nothing is polled once the other has twice been polled in vain.
static void wait_for_completions(void) {
  for (int tries = 0, vain = 0; sides[0].owed + sides[1].owed > 0; ++tries) {
    check(tries < kMostTries ? 0 : -FI_ETIMEDOUT, "waiting for completions");
    const long before = sides[0].owed + sides[1].owed;
    settle();
    for (int index = 0; index < 2; ++index) {
      if (sides[index].owed > 0 || vain >= 2) poll_side(&sides[index]);
    }
    vain = sides[0].owed + sides[1].owed == before ? vain + 1 : 0;
  }
}

static void send_one(Side* side, const uint64_t* word, bool inject, void* context) {
  ssize_t result = -FI_EAGAIN;
  for (int tries = 0; result == -FI_EAGAIN && tries < kMostTries; ++tries) {
    if (tries > 0) {
      settle();
      poll_side(&sides[0]);
      poll_side(&sides[1]);
    }
    result = inject ? fi_tinject(side->endpoint, word, sizeof *word, side->peer, 1)
                    : fi_tsend(side->endpoint, word, sizeof *word, NULL, side->peer, 1, context);
  }
  check(result, "sending");
  if (!inject) ++side->owed;
}

static void pass(int from, int count, bool inject) {
  static uint64_t serial, sent[kWindow], received[kWindow];
  static struct fi_context2 contexts[2][kWindow];
  Side* receiver = &sides[1 - from];
  for (int index = 0; index < count; ++index) {
    check(fi_trecv(receiver->endpoint, &received[index], sizeof *received, NULL, FI_ADDR_UNSPEC, 1,
                   0, &contexts[0][index]),
          "fi_trecv");
    ++receiver->owed;
  }
  for (int index = 0; index < count; ++index) {
    sent[index] = ++serial;
    send_one(&sides[from], &sent[index], inject, &contexts[1][index]);
  }
  wait_for_completions();
  for (int index = 0; index < count; ++index) {
    check(received[index] == sent[index] ? 0 : -FI_EIO, "checking a payload");
  }
}

static void send_ping_pong(long count) {
  for (long index = 0; index < count; ++index) pass((int)(index % 2), 1, false);
}

static void inject_ping_pong(long count) {
  for (long index = 0; index < count; ++index) pass((int)(index % 2), 1, true);
}

static void stream(long count) {
  for (long index = 0; index < count; index += kWindow) pass(0, kWindow, false);
}

static void empty_poll(long count) {
  for (long index = 0; index < count; ++index) poll_side(&sides[0]);
}

static uint64_t packets(void) {
  struct efa_model_counters counters;
  settle();
  EFA_MODEL_FUNCTION(efa_model_read_counters)(&counters);
  return counters.sends;
}

static void measure(const char* name, void (*pattern)(long), long count) {
  pattern(count / 2);
  const uint64_t packets_before = packets();
  polls = 0;
  CALLGRIND_ZERO_STATS;
  pattern(count);
  CALLGRIND_DUMP_STATS_AT(name);
  printf("%s %ld %lu\n", name, polls, packets() - packets_before);
}

int main(int argc, char** argv) {
  const long count = argc == 3 ? atol(argv[2]) : 0;
  if (count <= 0 || count % (2L * kWindow) != 0 || EFA_MODEL_FUNCTION(efa_model_settle) == NULL) {
    fprintf(stderr, "usage: efa-model -- efa_messages PROVIDER COUNT, a multiple of %d\n",
            2 * kWindow);
    return 2;
  }
  for (int index = 0; index < 2; ++index) {
    sides[index].node = open_tagged_node(argv[1], "efa_0-rdm");
    sides[index].endpoint = open_endpoint(&sides[index].node);
  }
  for (int index = 0; index < 2; ++index) {
    char name[FI_NAME_MAX];
    size_t size = sizeof name;
    check(fi_getname(&sides[1 - index].endpoint->fid, name, &size), "fi_getname");
    const int added =
        fi_av_insert(sides[index].node.addresses, name, 1, &sides[index].peer, 0, NULL);
    check(added == 1 ? 0 : -FI_EINVAL, "fi_av_insert");
  }
  CALLGRIND_START_INSTRUMENTATION;
  measure("send", send_ping_pong, count);
  measure("inject", inject_ping_pong, count);
  measure("stream", stream, count);
  measure("poll", empty_poll, count);
  CALLGRIND_STOP_INSTRUMENTATION;
  for (int index = 0; index < 2; ++index) {
    check(fi_close(&sides[index].endpoint->fid), "closing the endpoint");
    close_node(&sides[index].node);
  }
  return 0;
}
