// What the machine does with no protocol at all. Prints one line of JSON.
//
//   floor line SECONDS                     half a round trip of one cache line
//   floor memcpy SECONDS                   one core that copies 8 x 1 MiB
//   floor udp SECONDS HOST NETNS PEER      half a round trip of 8 B between connected sockets
//   floor gso SECONDS HOST NETNS PEER      a stream with GSO and GRO, and no headers
//
// HOST is an IPv4 address of this network namespace, and PEER one of that in the file NETNS.

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum {
  kTripsPerSample = 16,
  kMaxSamples = 1 << 20,
  kBlock = 1 << 20,
  kBlocks = 8,
  kSegment = 1472,  // fills an MTU of 1500
  kBatch = 44 * kSegment,
  kWindow = 16 * kBatch,
  kSocketBuffer = 4 << 20,
};

static struct {
  alignas(128) atomic_ulong ball;
  alignas(128) atomic_ulong received;
  alignas(128) atomic_bool over;
} * shared;

static double seconds;
static int sockets[2];
static double samples[kMaxSamples];
static alignas(4096) char blocks[2][kBlocks][kBlock];

// Each wait returns false once the other side has finished.

static bool await_line(unsigned long number) {
  while (atomic_load_explicit(&shared->ball, memory_order_acquire) != number) {
    if (shared->over) return false;
  }
  return true;
}

static void hit_line(unsigned long number) {
  atomic_store_explicit(&shared->ball, number, memory_order_release);
}

static bool await_datagram(unsigned long number) {
  unsigned long found = 0;
  while (recv(sockets[number % 2], &found, sizeof found, MSG_DONTWAIT) < 0) {
    if (shared->over) return false;
  }
  check(found == number ? 0 : -EBADMSG, "receiving");
  return true;
}

static void hit_datagram(unsigned long number) {
  check_call(send(sockets[1 - number % 2], &number, sizeof number, 0), "sending");
}

// Side 0 sends the odd numbers, and side 1 the even ones.
static inline void ping_pong(int side, void (*hit)(unsigned long), bool (*await)(unsigned long)) {
  pin(side);
  unsigned long number = 1;
  if (side == 1) {
    for (; await(number); number += 2) hit(number + 1);
    return;
  }
  size_t count = 0;
  double last = now();
  const double end = last + seconds;
  do {
    for (int i = 0; i < kTripsPerSample; ++i, number += 2) {
      hit(number);
      await(number + 1);
    }
    const double time = now();
    samples[count++] = (time - last) / (2 * kTripsPerSample);
    last = time;
  } while (last < end && count < kMaxSamples);
  shared->over = true;
  printf("{\"p50\": %g}\n", median(samples, count) * 1e6);
}

static void play_line(int side) {
  ping_pong(side, hit_line, await_line);
}

static void play_udp(int side) {
  ping_pong(side, hit_datagram, await_datagram);
}

static char* batch_at(int side, unsigned long position) {
  return (char*)blocks[side] + position % (sizeof blocks[side] - kBatch) / 64 * 64;
}

// The window is kept in shared memory, so nothing is lost and no acknowledgement is paid for.
static void play_gso(int side) {
  pin(side);
  memset(blocks[side], 1, sizeof blocks[side]);
  if (side == 0) {
    for (unsigned long sent = 0; !shared->over;) {
      if (sent - shared->received >= kWindow) continue;
      sent += check_call(send(sockets[0], batch_at(0, sent), kBatch, 0), "sending");
    }
    return;
  }
  unsigned long received = 0;
  double start = 0;
  while (start == 0 || now() < start + seconds) {
    const ssize_t size = recv(sockets[1], batch_at(1, received), kBatch, MSG_DONTWAIT);
    if (size <= 0) continue;
    if (start == 0) start = now();
    shared->received = received += size;
  }
  printf("{\"GB/s\": %g}\n", (double)received / (now() - start) / 1e9);
  shared->over = true;
}

static void copy_blocks(void) {
  pin(0);
  memset(blocks, 1, sizeof blocks);
  const double start = now();
  size_t count = 0;
  do {
    blocks[0][count % kBlocks][0] = (char)count;
    memcpy(blocks[1][count % kBlocks], blocks[0][count % kBlocks], kBlock);
    ++count;
  } while (now() < start + seconds);
  const double taken = now() - start;
  check(memcmp(blocks[0], blocks[1], sizeof blocks[0]) == 0 ? 0 : -EBADMSG, "copying");
  printf("{\"GB/s\": %g}\n", (double)count * kBlock / taken / 1e9);
}

static void set_option(int socket, int level, int name, int value) {
  check_call(setsockopt(socket, level, name, &value, sizeof value), "setting a socket option");
}

static void open_sockets(const char* host, const char* netns, const char* peer) {
  struct sockaddr_in names[2] = {{.sin_family = AF_INET}, {.sin_family = AF_INET}};
  for (int side = 0; side < 2; ++side) {
    if (side == 1) {
      const int other = (int)check_call(open(netns, O_RDONLY | O_CLOEXEC), netns);
      check_call(setns(other, CLONE_NEWNET), netns);
    }
    const char* text = side == 0 ? host : peer;
    check(inet_pton(AF_INET, text, &names[side].sin_addr) == 1 ? 0 : -EINVAL, text);
    struct sockaddr* name = (struct sockaddr*)&names[side];
    socklen_t size = sizeof names[side];
    sockets[side] = (int)check_call(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    check_call(bind(sockets[side], name, size), text);
    check_call(getsockname(sockets[side], name, &size), "getsockname");
  }
  for (int side = 0; side < 2; ++side) {
    check_call(connect(sockets[side], (struct sockaddr*)&names[1 - side], sizeof *names),
               "connect");
  }
}

int main(int argc, char** argv) {
  seconds = argc > 2 ? strtod(argv[2], NULL) : 0;
  const char* test = seconds > 0 ? argv[1] : "";
  shared = allocate_shared(sizeof *shared);
  if (argc == 3 && strcmp(test, "line") == 0) {
    run_children(2, play_line);
  } else if (argc == 3 && strcmp(test, "memcpy") == 0) {
    copy_blocks();
  } else if (argc == 6 && strcmp(test, "udp") == 0) {
    open_sockets(argv[3], argv[4], argv[5]);
    run_children(2, play_udp);
  } else if (argc == 6 && strcmp(test, "gso") == 0) {
    open_sockets(argv[3], argv[4], argv[5]);
    set_option(sockets[0], SOL_UDP, UDP_SEGMENT, kSegment);
    set_option(sockets[1], SOL_UDP, UDP_GRO, 1);
    set_option(sockets[1], SOL_SOCKET, SO_RCVBUFFORCE, kSocketBuffer);
    run_children(2, play_gso);
  } else {
    fputs("usage: floor line|memcpy SECONDS | floor udp|gso SECONDS HOST NETNS PEER\n", stderr);
    return 2;
  }
  return 0;
}
