// Random nested datatypes, checked against MPI_Pack and MPI_Unpack, which use no transport.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { kRounds = 150, kDeepest = 3, kMostBlocks = 5 };

// The same on every rank.
static int random_below(int end) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int)(state >> 33) % end;
}

// Blocks that do not overlap, in falling order half of the time.
static MPI_Datatype indexed(MPI_Datatype inner) {
  int lengths[kMostBlocks];
  int places[kMostBlocks];
  const int count = 1 + random_below(kMostBlocks);
  const bool falling = random_below(2) == 0;
  for (int i = 0, end = 0; i < count; ++i) {
    const int at = falling ? count - 1 - i : i;
    places[at] = end + random_below(3);
    lengths[at] = random_below(4) + (i == 0);
    end = places[at] + lengths[at];
  }
  MPI_Datatype type;
  MPI_Type_indexed(count, lengths, places, inner, &type);
  return type;
}

static MPI_Datatype around(MPI_Datatype inner) {
  MPI_Datatype type;
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(inner, &lower, &extent);
  const int length = 1 + random_below(9);
  const int count = 1 + random_below(9);
  const int gap = random_below(3);
  const int kind = random_below(5);
  if (kind == 0) return indexed(inner);
  if (kind == 1) MPI_Type_vector(count, length, length + gap, inner, &type);
  if (kind == 2) MPI_Type_vector(count, length, -length - gap, inner, &type);
  if (kind == 3) MPI_Type_create_resized(inner, lower, extent + (MPI_Aint)gap * 8, &type);
  if (kind == 4) {
    MPI_Datatype pair;
    MPI_Type_create_struct(2, (int[]){1, length}, (MPI_Aint[]){0, lower + extent + gap * 4L},
                           (MPI_Datatype[]){inner, MPI_INT}, &pair);
    // The bounds of a resized `inner` would otherwise hold for the whole.
    MPI_Type_create_resized(pair, lower, extent + (gap + length) * 4L, &type);
    MPI_Type_free(&pair);
  }
  return type;
}

// A buffer of some instances of a type that is made of ints.
typedef struct {
  MPI_Datatype type;
  int count;
  int size;     // of the packed instances
  size_t span;  // of `memory`
  char* memory;
  char* origin;  // what MPI is given
} Typed;

static Typed make_typed(int least_size) {
  Typed typed = {0};
  MPI_Type_dup(MPI_INT, &typed.type);
  for (int depth = 1 + random_below(kDeepest); depth > 0; --depth) {
    MPI_Datatype inner = typed.type;
    typed.type = around(inner);
    MPI_Type_free(&inner);
  }
  MPI_Type_commit(&typed.type);
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_size(typed.type, &typed.size);
  MPI_Type_get_extent(typed.type, &lower, &extent);
  typed.count = (least_size + typed.size - 1) / typed.size;
  typed.size *= typed.count;
  typed.span = (size_t)(labs(lower) + extent * typed.count);
  typed.memory = allocate(typed.span);
  typed.origin = typed.memory + (lower < 0 ? -lower : 0);
  return typed;
}

static void free_typed(Typed* typed) {
  if (typed->type != MPI_DATATYPE_NULL) MPI_Type_free(&typed->type);
  free(typed->memory);
}

static int random_size(void) {
  return 1 + random_below(16 << random_below(17));
}

static void pack(const Typed* from, void* packed) {
  int position = 0;
  MPI_Pack(from->origin, from->count, from->type, packed, from->size, &position, MPI_COMM_SELF);
}

static void unpack(const void* packed, Typed* into) {
  int position = 0;
  MPI_Unpack(packed, into->size, &position, into->origin, into->count, into->type, MPI_COMM_SELF);
}

static void fill_typed(Typed* typed, int seed) {
  void* packed = make_payload(typed->size, seed);
  unpack(packed, typed);
  free(packed);
}

// The first `size` packed bytes are the origin's, and all other memory is still zero.
static void verify_typed(Typed* typed, int size, int origin, int seed) {
  char* packed = allocate(typed->size);
  pack(typed, packed);
  verify(packed, size, origin, seed);
  for (int i = size; i < typed->size; ++i) CHECK(packed[i] == 0);
  memset(packed, 0, typed->size);
  unpack(packed, typed);
  for (size_t i = 0; i < typed->span; ++i) CHECK(typed->memory[i] == 0);
  free(packed);
}

// The receive has another layout, and room to spare. The send's type is freed while in use.
static void messages(void) {
  for (int round = 0; round < kRounds; ++round) {
    Typed out = make_typed(random_size());
    Typed in = make_typed(out.size);
    MPI_Request send;
    MPI_Request receive;
    MPI_Status status;
    fill_typed(&out, round);
    const bool expected = round % 2 == 0;
    if (expected) MPI_Irecv(in.origin, in.count, in.type, partner, 0, MPI_COMM_WORLD, &receive);
    MPI_Isend(out.origin, out.count, out.type, partner, 0, MPI_COMM_WORLD, &send);
    MPI_Type_free(&out.type);
    if (!expected) {
      MPI_Probe(partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      MPI_Irecv(in.origin, in.count, in.type, partner, 0, MPI_COMM_WORLD, &receive);
    }
    MPI_Wait(&receive, &status);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    check_status(&status, partner, 0, out.size);
    verify_typed(&in, out.size, partner, round);
    free_typed(&out);
    free_typed(&in);
  }
}

// A put, or a sum into zeros, and then a get of the same bytes into a third layout.
static void windows(void) {
  for (int round = 0; round < kRounds / 3; ++round) {
    Typed target = make_typed(1 + random_size() / 16);
    Typed back = make_typed(target.size);
    const MPI_Aint place = target.origin - target.memory;
    const int ints = target.size / (int)sizeof(int);
    void* out = make_payload(target.size, round);
    MPI_Win window;
    MPI_Win_create(target.memory, (MPI_Aint)target.span, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    if (round % 2 == 0) {
      MPI_Put(out, ints, MPI_INT, partner, place, target.count, target.type, window);
    } else {
      MPI_Accumulate(out, ints, MPI_INT, partner, place, target.count, target.type, MPI_SUM,
                     window);
    }
    MPI_Win_fence(0, window);
    MPI_Get(back.origin, back.count, back.type, partner, place, target.count, target.type, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    verify_typed(&back, target.size, rank, round);
    verify_typed(&target, target.size, partner, round);
    free_typed(&target);
    free_typed(&back);
    free(out);
  }
}

// The transport has no atomics for pairs.
static void accumulated_pairs(void) {
  enum { kCount = 40 };
  struct {
    double value;
    int index;
  } best[kCount] = {0}, mine[kCount];
  MPI_Win window;
  MPI_Win_create(best, sizeof best, sizeof *best, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(0, window);
  for (int i = 0; i < kCount; ++i) {
    mine[i].value = i % ranks == rank ? 2 : 1;
    mine[i].index = rank;
  }
  MPI_Accumulate(mine, kCount, MPI_DOUBLE_INT, 0, 0, kCount, MPI_DOUBLE_INT, MPI_MAXLOC, window);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  for (int i = 0; i < kCount && rank == 0; ++i) {
    CHECK(best[i].value == 2 && best[i].index == i % ranks);
  }
}

const Case kDatatypeCases[] = {
    {"messages", messages},
    {"windows", windows},
    {"accumulated_pairs", accumulated_pairs},
    {NULL, NULL},
};
