// Only for calls whose descriptors may matter: for device memory, and for RDMA.
#pragma once

#include "memory/device/presence.hpp"
#include "provider/endpoint/endpoint.hpp"

namespace weft::provider {

inline bool may_name_device_memory(fid_ep* handle) {
  return static_cast<Endpoint*>(handle)->takes_device_memory() && memory::device::may_be_present();
}

inline bool reads_descriptor(fid_ep* handle, size_t size, const void* descriptor) {
  return may_name_device_memory(handle) || (size > engine::kMaxInject && descriptor != nullptr &&
                                            static_cast<Endpoint*>(handle)->keeps_regions());
}

inline bool reads_descriptors(fid_ep* handle, const iovec* segments, void* const* descriptors,
                              size_t count) {
  const bool one = descriptors != nullptr && segments != nullptr && count == 1;
  return one ? reads_descriptor(handle, segments->iov_len, *descriptors)
             : may_name_device_memory(handle);
}

// A caller's segments, with those on a device tagged. A faulty list stays as it is, for the call's
// own checks to refuse.
class LocalBuffer {
 public:
  // Throws Error.
  LocalBuffer(fid_ep* handle, const iovec* segments, void* const* descriptors, size_t count);
  LocalBuffer(const LocalBuffer&) = delete;
  LocalBuffer& operator=(const LocalBuffer&) = delete;

  // For a payload that the engine takes within the call: if it is on a device and no longer than an
  // inject, it is fetched now, when a failure can still be the call's own. Throws Error.
  void fetch_if_short();

  const iovec* segments() const { return segments_; }
  size_t count() const { return count_; }
  memory::RegionId region() const { return region_; }

 private:
  const iovec* segments_;
  size_t count_;
  memory::RegionId region_{};
  std::array<iovec, engine::kMaxSegments> located_;
  std::array<std::byte, engine::kMaxInject> fetched_;
};

}  // namespace weft::provider
