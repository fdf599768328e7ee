// Most windows here are made over the program's own memory, since the ranks of one host reach a
// window from MPI_Win_allocate without the provider.

#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { kWindowSize = 2 * kMiB, kOffset = 3 };

typedef struct {
  MPI_Win handle;
  void* memory;
} Window;

static Window open_window(size_t size, int unit) {
  Window window = {.memory = allocate(size)};
  MPI_Win_create(window.memory, (MPI_Aint)size, unit, MPI_INFO_NULL, MPI_COMM_WORLD,
                 &window.handle);
  return window;
}

// Returns the memory, which holds what every rank did to it.
static void* close_window(Window* window) {
  MPI_Win_free(&window->handle);
  return window->memory;
}

static void put(const void* from, size_t size, MPI_Aint offset, MPI_Win window) {
  MPI_Put(from, (int)size, MPI_BYTE, partner, offset, (int)size, MPI_BYTE, window);
}

static void get(void* into, size_t size, MPI_Aint offset, MPI_Win window) {
  MPI_Get(into, (int)size, MPI_BYTE, partner, offset, (int)size, MPI_BYTE, window);
}

static void put_and_get_between_fences(MPI_Win window, char* memory) {
  int seed = 0;
  memset(memory, 0, kWindowSize);
  for (size_t size = 1; size < kWindowSize - kOffset; size = size * 5 + 2, seed += 2) {
    char* buffer = make_payload(size, seed);
    MPI_Win_fence(0, window);
    put(buffer, size, kOffset, window);
    MPI_Win_fence(0, window);
    verify(memory + kOffset, size, partner, seed);
    CHECK(memory[kOffset - 1] == 0 && memory[kOffset + size] == 0);

    fill(memory + kOffset, size, rank, seed + 1);
    MPI_Win_fence(0, window);
    get(buffer, size, kOffset, window);
    MPI_Win_fence(0, window);
    verify(buffer, size, partner, seed + 1);
    free(buffer);
  }
}

static void fences(void) {
  Window window = open_window(kWindowSize, 1);
  put_and_get_between_fences(window.handle, window.memory);
  free(close_window(&window));
}

static void allocated_window(void) {
  MPI_Win window;
  char* memory = NULL;
  MPI_Win_allocate(kWindowSize, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
  put_and_get_between_fences(window, memory);
  MPI_Win_free(&window);
}

static void post_start_complete_wait(void) {
  Window window = open_window(kWindowSize, 1);
  MPI_Group world;
  MPI_Group other;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &partner, &other);
  for (int i = 0; i < kProtocolSizeCount; ++i) {
    void* payload = make_payload(kProtocolSizes[i], i);
    MPI_Win_post(other, 0, window.handle);
    MPI_Win_start(other, 0, window.handle);
    put(payload, kProtocolSizes[i], 0, window.handle);
    MPI_Win_complete(window.handle);
    MPI_Win_wait(window.handle);
    verify(window.memory, kProtocolSizes[i], partner, i);
    free(payload);
  }
  MPI_Group_free(&other);
  MPI_Group_free(&world);
  free(close_window(&window));
}

// After a flush the bytes are at the target: a read that follows must see them.
static void write_then_read_back(MPI_Win window, MPI_Aint offset) {
  MPI_Win_lock_all(0, window);
  for (int i = 0; i < kProtocolSizeCount; ++i) {
    const int size = (int)kProtocolSizes[i];
    void* payload = make_payload(size, i);
    void* copy = allocate(size);
    MPI_Request request;
    MPI_Rput(payload, size, MPI_BYTE, partner, offset, size, MPI_BYTE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(partner, window);
    MPI_Rget(copy, size, MPI_BYTE, partner, offset, size, MPI_BYTE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(memcmp(payload, copy, size) == 0);
    tally(size, partner);
    free(payload);
    free(copy);
  }
  MPI_Win_unlock_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void verify_last_write(const void* memory) {
  verify(memory, kProtocolSizes[kProtocolSizeCount - 1], partner, kProtocolSizeCount - 1);
}

static void passive_target(void) {
  Window window = open_window(kWindowSize, 1);
  write_then_read_back(window.handle, 0);
  void* memory = close_window(&window);
  verify_last_write(memory);
  free(memory);
}

static void dynamic_window(void) {
  MPI_Win window;
  void* memory = allocate(kWindowSize);
  MPI_Aint mine = 0;
  MPI_Aint theirs = 0;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_attach(window, memory, kWindowSize);
  MPI_Get_address(memory, &mine);
  MPI_Sendrecv(&mine, 1, MPI_AINT, partner, 0, &theirs, 1, MPI_AINT, partner, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  write_then_read_back(window, theirs);
  MPI_Win_detach(window, memory);
  MPI_Win_free(&window);
  verify_last_write(memory);
  free(memory);
}

// Every rank adds to rank 0's counter with a plain read and write, which only the lock protects.
static void exclusive_lock(void) {
  enum { kRounds = 10 };
  Window window = open_window(sizeof(int64_t), 1);
  for (int i = 0; i < kRounds; ++i) {
    int64_t value = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
    MPI_Get(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window.handle);
    MPI_Win_flush(0, window.handle);
    ++value;
    MPI_Put(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window.handle);
    MPI_Win_unlock(0, window.handle);
  }
  int64_t* counter = close_window(&window);
  CHECK(rank != 0 || *counter == (int64_t)kRounds * ranks);
  free(counter);
}

static void accumulate(void) {
  enum { kCount = 3000 };
  Window window = open_window(kCount * sizeof(double), sizeof(double));
  double values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = i + rank;
  MPI_Win_fence(0, window.handle);
  for (int target = 0; target < ranks; ++target) {
    MPI_Accumulate(values, kCount, MPI_DOUBLE, target, 0, kCount, MPI_DOUBLE, MPI_SUM,
                   window.handle);
  }
  MPI_Win_fence(0, window.handle);
  double before[kCount];
  MPI_Get_accumulate(values, kCount, MPI_DOUBLE, before, kCount, MPI_DOUBLE, partner, 0, kCount,
                     MPI_DOUBLE, MPI_REPLACE, window.handle);
  MPI_Win_fence(0, window.handle);
  double* after = close_window(&window);
  for (int i = 0; i < kCount; ++i) {
    CHECK(before[i] == (i + (ranks - 1) / 2.0) * ranks);
    CHECK(after[i] == i + partner);
  }
  free(after);
}

// Tickets drawn from one counter, by local and remote ranks together, are each given out once.
static void fetch_and_add(void) {
  enum { kTickets = 2048 };
  const int64_t one = 1;
  int drawn[kTickets] = {0};
  int totals[kTickets];
  Window window = open_window(sizeof(int64_t), 1);
  MPI_Win_lock_all(0, window.handle);
  for (int i = rank; i < kTickets; i += ranks) {
    int64_t ticket = -1;
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window.handle);
    MPI_Win_flush(0, window.handle);
    CHECK(ticket >= 0 && ticket < kTickets);
    ++drawn[ticket];
  }
  MPI_Win_unlock_all(window.handle);
  MPI_Allreduce(drawn, totals, kTickets, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < kTickets; ++i) CHECK(totals[i] == 1);
  free(close_window(&window));
}

static int64_t swap_if(int64_t expected, int64_t wanted, MPI_Win window) {
  int64_t found = -1;
  MPI_Compare_and_swap(&wanted, &expected, &found, MPI_INT64_T, partner, 0, window);
  MPI_Win_flush(partner, window);
  return found;
}

static void compare_and_swap(void) {
  Window window = open_window(sizeof(int64_t), 1);
  MPI_Win_lock_all(0, window.handle);
  for (int64_t value = 0; value < 20; ++value) {
    CHECK(swap_if(value + 1, -1, window.handle) == value);
    CHECK(swap_if(value, value + 1, window.handle) == value);
  }
  MPI_Win_unlock_all(window.handle);
  int64_t* result = close_window(&window);
  CHECK(*result == 20);
  free(result);
}

static void lock_without_check(void) {
  Window window = open_window(kWindowSize, 1);
  char* buffer = make_payload(kWindowSize, 0);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window.handle);
  put(buffer, 1, 0, window.handle);
  MPI_Win_unlock_all(window.handle);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, MPI_MODE_NOCHECK, window.handle);
  put(buffer, kWindowSize, 0, window.handle);
  MPI_Win_unlock(partner, window.handle);
  char* result = close_window(&window);
  verify(result, kWindowSize, partner, 0);
  free(result);
  free(buffer);
}

const Case kOneSidedCases[] = {
    {"fences", fences},
    {"allocated_window", allocated_window},
    {"post_start_complete_wait", post_start_complete_wait},
    {"passive_target", passive_target},
    {"dynamic_window", dynamic_window},
    {"exclusive_lock", exclusive_lock},
    {"lock_without_check", lock_without_check},
    {"accumulate", accumulate},
    {"fetch_and_add", fetch_and_add},
    {"compare_and_swap", compare_and_swap},
    {NULL, NULL},
};
