#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

namespace weft {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kReuseMemory = false;  // a pool would hide a use after free
#else
inline constexpr bool kReuseMemory = true;
#endif

// `from` may have any alignment.
template <class T>
T load(const void* from) {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// `to` may have any alignment. Returns the byte after the value.
template <class T>
std::byte* store(void* to, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::memcpy(to, &value, sizeof value);
  return static_cast<std::byte*>(to) + sizeof value;
}

template <class T>
ConstBytes bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return std::as_bytes(std::span(&value, 1));
}

// memcpy that takes null pointers with a size of 0, and makes no call for a word or two.
inline void copy_bytes(void* to, const void* from, size_t size) {
  if (size >= 8 && size <= 16) {
    std::memcpy(to, from, 8);
    std::memcpy(static_cast<std::byte*>(to) + size - 8,
                static_cast<const std::byte*>(from) + size - 8, 8);
  } else if (size != 0) {
    std::memcpy(to, from, size);
  }
}

// For bytes that are needed after the next long computation, such as a cipher's.
inline void prefetch(ConstBytes bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += kCacheLine)
    __builtin_prefetch(&bytes[offset], 0, 2);
}

}  // namespace weft
