#include "memory/range.hpp"

#include <unistd.h>

namespace weft::memory {

Range pages_of(Range range) {
  const uintptr_t mask = static_cast<uintptr_t>(getpagesize()) - 1;
  return {range.begin & ~mask, (range.end + mask) & ~mask};
}

}  // namespace weft::memory
