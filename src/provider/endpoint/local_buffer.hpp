// Only for calls whose buffers may be in device memory.
#pragma once

#include "memory/device/presence.hpp"
#include "provider/endpoint/endpoint.hpp"

namespace weft::provider {

inline bool may_name_device_memory(fid_ep* handle) {
  return static_cast<Endpoint*>(handle)->takes_device_memory() && memory::device::may_be_present();
}

// A caller's segments, with those on a device tagged. A faulty list stays as it is, for the call's
// own checks to refuse.
class LocalBuffer {
 public:
  // Throws Error.
  LocalBuffer(const iovec* segments, void* const* descriptors, size_t count);
  LocalBuffer(const LocalBuffer&) = delete;
  LocalBuffer& operator=(const LocalBuffer&) = delete;

  // For a payload that the engine takes within the call: if it is on a device and no longer than an
  // inject, it is fetched now, when a failure can still be the call's own. Throws Error.
  void fetch_if_short();

  const iovec* segments() const { return segments_; }
  size_t count() const { return count_; }

 private:
  const iovec* segments_;
  size_t count_;
  std::array<iovec, engine::kMaxSegments> located_;
  std::array<std::byte, engine::kMaxInject> fetched_;
};

}  // namespace weft::provider
