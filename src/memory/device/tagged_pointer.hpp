// A pointer to device memory is identified once, as a call comes in, and is then tagged in bits
// that no address uses: the top bit, and below it the device's index. Offsets can be added to a
// tagged pointer, but only its device may access the bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::memory::device {

// Addresses are sign-extended from at most this many bits. Level Zero's can be negative.
inline constexpr int kAddressBits = 57;
inline constexpr int kTagBits = 64 - kAddressBits;

// The last index is unused, because an untagged negative address seems to carry it.
inline constexpr size_t kMaxDevices = (size_t{1} << (kTagBits - 1)) - 1;

inline bool is_tagged(const void* pointer) {
  return reinterpret_cast<intptr_t>(pointer) < 0;
}

inline std::byte* tagged(const void* address, size_t index) {
  const uintptr_t low = reinterpret_cast<uintptr_t>(address) << kTagBits >> kTagBits;
  return reinterpret_cast<std::byte*>(low | (kMaxDevices + 1 + index) << kAddressBits);
}

inline size_t device_index(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) >> kAddressBits & kMaxDevices;
}

// The address as its runtime knows it. A host pointer is unchanged.
inline std::byte* untagged(const void* pointer) {
  const auto value = reinterpret_cast<intptr_t>(pointer);
  return reinterpret_cast<std::byte*>(value < 0 ? value << kTagBits >> kTagBits : value);
}

}  // namespace weft::memory::device
