// Where a command's buffers live: the options -m, -d and --iface.
#pragma once

#include <cstdint>
#include <string_view>

#include "cli/common/command.hpp"

namespace weft::cli {

enum class Location : uint32_t { kMalloc, kHost, kDevice, kShared, kUdmabuf };

const char* name_of(Location location);

// Plain numbers, since weft bench sends it to its peer.
struct MemoryChoice {
  static constexpr uint32_t kUnset = UINT32_MAX;

  Location location = Location::kMalloc;
  uint32_t iface = kUnset;  // an fi_hmem_iface; unset takes the first runtime found
  uint32_t device = kUnset;
  uint32_t subdevice = kUnset;

  bool needs_gpu() const { return location != Location::kMalloc && location != Location::kUdmabuf; }

  Option location_option();
  Option iface_option();

  // Takes X or X.Y. Throws UsageError.
  void set_device(std::string_view text);
};

}  // namespace weft::cli
