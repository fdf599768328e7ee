#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

// Spreads every bit of `value` over the low bits, which are all that a hash table looks at.
constexpr uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
  return value ^ (value >> 32);
}

struct IntegerHash {
  size_t operator()(uint64_t value) const { return mix(value); }
};

}  // namespace weft
