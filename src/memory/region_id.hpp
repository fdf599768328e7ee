#pragma once

#include <cstdint>

namespace weft::memory {

// Names an open region that an RDMA device may keep registered as a whole.
enum class RegionId : uint32_t { kNone = 0 };

}  // namespace weft::memory
