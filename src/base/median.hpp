#pragma once

#include <algorithm>
#include <array>

namespace weft {

inline double median(const std::array<double, 3>& values) {
  return std::clamp(values[0], std::min(values[1], values[2]), std::max(values[1], values[2]));
}

}  // namespace weft
