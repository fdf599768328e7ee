#pragma once

#include <cstdint>

#include "base/random.hpp"
#include "base/time.hpp"

namespace weft {

// The clock and the randomness behind sessions and handshakes. A simulation brings its own.
struct Environment {
  Time (*now)() = Clock::now;
  uint64_t (*random)() = random_u64;
};

}  // namespace weft
