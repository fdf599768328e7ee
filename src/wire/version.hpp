#pragma once

#include <bit>
#include <cstdint>

namespace weft::wire {

// Covers everything in docs/internals/wire-format.md. Handshakes compare it.
inline constexpr uint16_t kVersion = 6;

static_assert(std::endian::native == std::endian::little,
              "headers are little-endian, and are copied to and from structs as they are");

}  // namespace weft::wire
