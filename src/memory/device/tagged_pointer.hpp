// A pointer to device memory is identified once, as a call comes in, and is then tagged in bits
// that no address uses: the top bit, and below it the device's index. Offsets can be added to a
// tagged pointer, but only its device may access the bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::memory::device {

// Addresses are sign-extended from at most this many bits. Level Zero's can be negative.
inline constexpr int kAddressBits = 57;
inline constexpr int kMarkBits = 64 - kAddressBits;

// The last index is unused, because an untagged negative address seems to carry it.
inline constexpr size_t kMaxDevices = (size_t{1} << (kMarkBits - 1)) - 1;

inline bool is_marked(const void* pointer) {
  return reinterpret_cast<intptr_t>(pointer) < 0;
}

inline std::byte* marked(const void* address, size_t index) {
  const uintptr_t low = reinterpret_cast<uintptr_t>(address) << kMarkBits >> kMarkBits;
  return reinterpret_cast<std::byte*>(low | (kMaxDevices + 1 + index) << kAddressBits);
}

inline size_t index_in(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) >> kAddressBits & kMaxDevices;
}

// The address as its runtime knows it. A host pointer is unchanged.
inline std::byte* unmarked(const void* pointer) {
  const auto value = reinterpret_cast<intptr_t>(pointer);
  return reinterpret_cast<std::byte*>(value < 0 ? value << kMarkBits >> kMarkBits : value);
}

}  // namespace weft::memory::device
