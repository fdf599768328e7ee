#pragma once

#include <cstdint>

#include "base/random.hpp"
#include "base/time.hpp"

namespace weft {

// The clock and the random numbers of sessions and handshakes, which a simulation replaces.
struct ClockAndRandom {
  Time (*now)() = Clock::now;
  uint64_t (*random)() = random_u64;
};

}  // namespace weft
