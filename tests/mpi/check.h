// What the cases of the MPI test program share. A failed check aborts the job.
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { kKiB = 1 << 10, kMiB = 1 << 20, kMaxRanks = 64 };

typedef struct {
  const char* name;
  void (*run)(void);
} Case;

// Each list ends with a null name.
extern const Case kPointToPointCases[];
extern const Case kProbeCases[];
extern const Case kCollectiveCases[];
extern const Case kSemanticsCases[];
extern const Case kOneSidedCases[];
extern const Case kDatatypeCases[];
extern const Case kDeviceCases[];
extern const Case kMistakeCases[];
extern const Case kThreadCases[];
extern const Case kFloodCases[];
extern const Case kBacklogCases[];
extern const Case kHugeCases[];

extern int rank;
extern int ranks;  // even

// Each rank of the lower half is paired with one of the upper half, which is on the other host.
extern int partner;
extern bool leads;  // in the lower half

int ranks_on_this_host(void);

_Noreturn void fail(const char* file, int line, const char* condition);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

// Zeroed, and never null.
void* allocate(size_t size);

// The bytes that rank `origin` makes from `seed`. They differ with both, and with the offset.
void fill(void* buffer, size_t size, int origin, int seed);
void* make_payload(size_t size, int seed);

// Checks those bytes, and tallies them as payload that came from `origin`.
void verify(const void* buffer, size_t size, int origin, int seed);

// Tallies payload that the caller checked in its own way.
void tally(size_t size, int origin);

void check_status(const MPI_Status* status, int source, int tag, size_t size);
void wait_all(int count, MPI_Request* requests);

// Sends make_payload(size, tag), and receives and verifies it.
void send_payload(size_t size, int destination, int tag);
void receive_payload(size_t size, int source, int tag);

// Nonblocking sends of make_payload(size, tag), with their buffers.
enum { kMaxSends = 256 };
typedef struct {
  int count;
  void* buffers[kMaxSends];
  MPI_Request requests[kMaxSends];
} Sends;

void start_send(Sends* sends, size_t size, int destination, int tag);
void finish_sends(Sends* sends);

// An inline, an eager and a rendezvous message, on any transport.
enum { kProtocolSizeCount = 3 };
extern const size_t kProtocolSizes[kProtocolSizeCount];
