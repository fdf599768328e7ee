#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace weft::memory {

// [begin, end)
struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static Range of(const void* address, size_t size) {
    const auto first = reinterpret_cast<uintptr_t>(address);
    return {first, first + size};
  }

  void* address() const { return reinterpret_cast<void*>(begin); }
  size_t size() const { return end - begin; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  bool operator==(const Range&) const = default;
};

inline constexpr Range kEveryAddress{0, UINTPTR_MAX};

inline Range pages_of(Range range) {
  const uintptr_t mask = static_cast<uintptr_t>(getpagesize()) - 1;
  return {range.begin & ~mask, (range.end + mask) & ~mask};
}

}  // namespace weft::memory
