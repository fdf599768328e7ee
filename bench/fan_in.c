// Many endpoints on loopback each send one checked message to one server, which answers each.
// Prints the time until all have their answers, as one line of JSON.
//
//   fan_in PROVIDER PEERS BYTES

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "node.h"
#include "support.h"

enum { kProcesses = 4, kNameSize = 64, kBatch = 64, kLimitSeconds = 60 };

typedef struct {
  char bytes[kNameSize];
} Name;

// A message starts with its sender's name, and the rest repeats one byte of that.
typedef struct {
  atomic_int ready;  // the server and the clients' processes
  atomic_int served;
  Name server;
} Shared;

static Shared* shared;
static Node node;
static double deadline;

static char* allocate(size_t size) {
  char* memory = malloc(size);
  check(memory != NULL ? 0 : -FI_ENOMEM, "allocating");
  return memory != NULL ? memset(memory, 1, size) : NULL;
}

static void get_name(struct fid_ep* endpoint, void* name) {
  size_t size = kNameSize;
  check(fi_getname(&endpoint->fid, name, &size), "fi_getname");
}

static fi_addr_t insert(const void* name) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  check(fi_av_insert(node.addresses, name, 1, &address, 0, NULL), "fi_av_insert");
  return address;
}

static size_t poll_queue(struct fi_cq_entry* entries, size_t count) {
  check(now() < deadline ? 0 : -FI_ETIMEDOUT, "waiting for the peers");
  const ssize_t result = fi_cq_read(node.queue, entries, count);
  if (result != -FI_EAGAIN) check(result, "fi_cq_read");
  if (result <= 0) usleep(50);
  return result > 0 ? (size_t)result : 0;
}

static void start_together(void) {
  ++shared->ready;
  while (shared->ready <= kProcesses) poll_queue(NULL, 0);
}

// A provider may refuse a send while it connects, so each pass tries all that are left.
static void run_clients(size_t count, size_t size) {
  struct fid_ep** endpoints = (struct fid_ep**)allocate(count * sizeof(void*));
  char* messages = allocate(count * size);
  char* answers = allocate(count);
  for (size_t i = 0; i < count; ++i) {
    char* message = messages + i * size;
    get_name(endpoints[i] = open_endpoint(&node), message);
    memset(message + kNameSize, message[3], size - kNameSize);
    check(fi_recv(endpoints[i], answers + i, 1, NULL, FI_ADDR_UNSPEC, answers), "fi_recv");
  }
  start_together();
  const fi_addr_t server = insert(&shared->server);
  struct fi_cq_entry entries[kBatch];
  for (size_t ended = 0; ended < 2 * count; ended += poll_queue(entries, kBatch)) {
    for (size_t i = 0; i < count; ++i) {
      char* message = messages + i * size;
      const ssize_t result =
          endpoints[i] != NULL ? fi_send(endpoints[i], message, size, NULL, server, message) : 0;
      if (result == -FI_EAGAIN) continue;
      check(result, "fi_send");
      endpoints[i] = NULL;
    }
  }
  ++shared->served;
  while (shared->served < kProcesses) poll_queue(NULL, 0);
  _exit(0);
}

static double serve(size_t count, size_t size) {
  struct fid_ep* endpoint = open_endpoint(&node);
  get_name(endpoint, &shared->server);
  char* messages = allocate(count * size);
  for (char* message = messages; message < messages + count * size; message += size) {
    check(fi_recv(endpoint, message, size, NULL, FI_ADDR_UNSPEC, message), "fi_recv");
  }
  start_together();
  const double start = now();
  while (shared->served < kProcesses) {
    struct fi_cq_entry entry;
    if (poll_queue(&entry, 1) == 0 || entry.op_context == NULL) continue;
    const char* message = entry.op_context;
    check(message[size - 1] == message[3] ? 0 : -FI_EIO, "checking a message");
    const fi_addr_t client = insert(message);
    ssize_t result = 0;
    while ((result = fi_send(endpoint, message, 1, NULL, client, NULL)) == -FI_EAGAIN) {
      poll_queue(NULL, 0);
    }
    check(result, "fi_send");
  }
  return now() - start;
}

int main(int argc, char** argv) {
  const size_t each = argc == 4 ? strtoul(argv[2], NULL, 10) / kProcesses : 0;
  const size_t size = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
  if (each == 0 || size <= kNameSize) {
    fputs("usage: fan_in PROVIDER PEERS BYTES\n", stderr);
    return 2;
  }
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(shared != MAP_FAILED ? 0 : -FI_ENOMEM, "mmap");
  deadline = now() + kLimitSeconds;
  int forked = 0;
  while (forked < kProcesses && fork() != 0) ++forked;
  node = open_node(argv[1], "127.0.0.1", NULL, FI_WAIT_NONE);
  if (forked < kProcesses) run_clients(each, size);
  printf("{\"seconds\": %f}\n", serve(each * kProcesses, size));
  fflush(stdout);
  while (wait(NULL) > 0) continue;
  _exit(0);
}
