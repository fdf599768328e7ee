// One process of the soak. It sends messages, RMA and atomics to all the others, and checks theirs.
//
// Members have fixed seats, half on each test host. Between two steady ones nothing may fail or go
// missing, except in a cut that is longer than the time-out. A mortal one is killed, stopped and
// replaced, so what involves it may fail, with an error that names the peer. Nothing may ever be
// wrong, arrive twice, pass another, follow a gap that no error announced, or stay unfinished.
#pragma once

#include "behaviour/rig/process.hpp"

namespace weft::behaviour::soak {

inline constexpr size_t kSeats = 6;
inline constexpr size_t kSteadySeats = 4;  // the first ones; even seats are on host a

// What a member can be told while it works.
enum Order : uint64_t {
  kCarryOn,
  kLongCut,  // is about to begin
  kHealed,
  kClose,   // its endpoint, in the midst of everything
  kExit,    // with its endpoint open
  kFinish,  // succeed once more with everyone, and answer with the successes and the errors
};

// Hears its seat and a seed that no other member has had, says that it is ready, and starts on the
// next word. After kFinish it waits for one more, and checks that it has leaked nothing.
extern const Role kMember;

}  // namespace weft::behaviour::soak
