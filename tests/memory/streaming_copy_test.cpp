#include "memory/streaming_copy.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace weft::memory {
namespace {

TEST(StreamingCopy, CopiesJustItsBytesAtAnyAlignment) {
  std::vector<std::byte> from(6 * kCacheLine);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(i % 251 + 1);
  for (size_t start = 0; start <= kCacheLine; ++start) {
    for (size_t size = 0; size <= 4 * kCacheLine; ++size) {
      std::vector<std::byte> to(from.size());
      std::vector<std::byte> expected(from.size());
      std::memcpy(&expected[start], &from[start / 2], size);
      copy_streaming(&to[start], &from[start / 2], size);
      ASSERT_TRUE(to == expected) << size << " bytes at " << start;
    }
  }
}

}  // namespace
}  // namespace weft::memory
