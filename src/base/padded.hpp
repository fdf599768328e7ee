#pragma once

#include <array>
#include <cstdint>

namespace weft {

// A libfabric structure, to hand to a provider that may be newer than our headers. Later versions'
// structures are longer, and not every provider heeds the version that it was asked for.
template <class Structure>
struct Padded {
  Structure known{};
  std::array<uint64_t, 8> later_fields{};
};

}  // namespace weft
