// Streams checked messages over a libfabric provider, sleeping while it waits, so that many of
// these can share few cores.
//
//   stream send PROVIDER HOST PEER       until the receiver has gone
//   stream receive PROVIDER HOST SECONDS [WARM_UP_SECONDS]
//
// The receiver measures from a second, or as given, after the first message, and prints one line of
// JSON: the bytes from each sender, and the longest time with no message.

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node.h"
#include "support.h"

enum {
  kMessageWords = 32 * 1024,
  kSendWindow = 16,
  kMaxSenders = 16,
  kReceives = kSendWindow * kMaxSenders,
};

static const char kPort[] = "19876";

// The first word names the sender. Every 64th of the others counts the sender's messages.
typedef struct {
  uint64_t words[kMessageWords];
} Message;

typedef struct {
  uint64_t id;
  uint64_t measured_bytes;
} Sender;

static Node node;
static struct fid_ep* endpoint;
static Message messages[kReceives];

// Null if the operation failed.
static Message* next_completion(void) {
  struct fi_cq_entry entry;
  const ssize_t result = fi_cq_sread(node.queue, &entry, 1, NULL, kPatienceMilliseconds);
  if (result == -FI_EAVAIL) return NULL;
  check(result, "waiting for a completion");
  return entry.op_context;
}

static void send_all(const char* peer_host) {
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  check(fi_av_insertsvc(node.addresses, peer_host, kPort, &peer, 0, NULL), "fi_av_insertsvc");
  for (uint64_t count = 0;; ++count) {
    Message* message = count < kSendWindow ? &messages[count] : next_completion();
    if (message == NULL) return;
    message->words[0] = (uint64_t)getpid();
    for (size_t i = 1; i < kMessageWords; i += 64) message->words[i] = count + i;
    const double deadline = now() + kPatienceMilliseconds / 1e3;
    ssize_t result = 0;
    do {
      if (result != 0) fi_cq_read(node.queue, NULL, 0);  // a provider may refuse while it connects
      result = fi_send(endpoint, message, sizeof *message, NULL, peer, message);
    } while (result == -FI_EAGAIN && now() < deadline);
    check(result, "fi_send");
  }
}

static void post(Message* message) {
  check(fi_recv(endpoint, message, sizeof *message, NULL, FI_ADDR_UNSPEC, message), "fi_recv");
}

// Completions may pass each other, so it checks only that a message is all of a piece.
static bool is_whole(const Message* message) {
  for (size_t i = 1; i < kMessageWords; i += 64) {
    if (message->words[i] - i != message->words[1] - 1) return false;
  }
  return true;
}

static void receive_all(double seconds, double warm_up) {
  Sender senders[kMaxSenders] = {0};
  for (size_t i = 0; i < kReceives; ++i) post(&messages[i]);
  puts("ready");
  fflush(stdout);
  double start = 0;
  double last = 0;
  double longest_gap = 0;
  while (start == 0 || last < start + seconds) {
    Message* message = next_completion();
    check(message != NULL && is_whole(message) ? 0 : -FI_EIO, "receiving");
    Sender* sender = senders;
    while (sender->id != message->words[0] && sender->id != 0) {
      check(++sender < senders + kMaxSenders ? 0 : -FI_ETOOSMALL, "counting senders");
    }
    sender->id = message->words[0];
    const double time = now();
    if (start == 0) start = time + warm_up;
    if (time >= start) {
      sender->measured_bytes += sizeof *message;
      if (time - last > longest_gap) longest_gap = time - last;
    }
    last = time;
    post(message);
  }
  printf("{\"start\": %f, \"end\": %f, \"longest_gap\": %f, \"bytes\": [", start, last,
         longest_gap);
  for (size_t i = 0; i < kMaxSenders && senders[i].id != 0; ++i) {
    printf("%s%llu", i == 0 ? "" : ", ", (unsigned long long)senders[i].measured_bytes);
  }
  puts("]}");
  fflush(stdout);
}

int main(int argc, char** argv) {
  const bool sends = argc == 5 && strcmp(argv[1], "send") == 0;
  if (!sends &&
      (argc < 5 || argc > 6 || strcmp(argv[1], "receive") != 0 || strtod(argv[4], NULL) <= 0)) {
    fputs(
        "usage: stream send PROVIDER HOST PEER | stream receive PROVIDER HOST SECONDS [WARM_UP]\n",
        stderr);
    return 2;
  }
  node = open_node(argv[2], argv[3], sends ? NULL : kPort, FI_WAIT_UNSPEC);
  endpoint = open_endpoint(&node);
  if (sends) {
    send_all(argv[4]);
  } else {
    receive_all(strtod(argv[4], NULL), argc == 6 ? strtod(argv[5], NULL) : 1);
  }
  check(fi_close(&endpoint->fid), "closing the endpoint");
  close_node(&node);
  return 0;
}
