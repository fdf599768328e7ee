#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace weft::memory {

#ifdef __SSE2__
inline constexpr bool kHasStreamingStores = true;

// memcpy with non-temporal stores, which go to memory and take no cache line from another core.
// The bytes are in place before any later store.
inline void copy_streaming(std::byte* to, const std::byte* from, size_t size) {
  constexpr size_t kWord = sizeof(__m128i);
  size_t done = std::min(-reinterpret_cast<uintptr_t>(to) % kCacheLine, size);
  std::memcpy(to, from, done);
  for (; done + kCacheLine <= size; done += kCacheLine) {
    for (size_t word = done; word < done + kCacheLine; word += kWord)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + word),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + word)));
  }
  std::memcpy(to + done, from + done, size - done);
  _mm_sfence();
}
#else
inline constexpr bool kHasStreamingStores = false;

inline void copy_streaming(std::byte* to, const std::byte* from, size_t size) {
  std::memcpy(to, from, size);
}
#endif

}  // namespace weft::memory
