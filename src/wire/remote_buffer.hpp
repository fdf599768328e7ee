#pragma once

#include <cstdint>

namespace weft::wire {

// Memory that a peer's link may read or write directly. Only the links know what the key means.
struct RemoteBuffer {
  uint64_t address = 0;
  uint64_t key = 0;  // 0 for none

  explicit operator bool() const { return key != 0; }
  RemoteBuffer operator+(uint64_t offset) const { return {address + offset, key}; }
};

}  // namespace weft::wire
