#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace weft {

// Unpredictable bytes from the kernel, so a forked child repeats none. Throws Error.
void fill_random(Bytes into);

uint64_t random_u64();

}  // namespace weft
