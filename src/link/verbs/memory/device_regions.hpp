// Registering device memory with a NIC: as a dmabuf, or else by its address, which works where the
// GPU's driver has a peer-memory module. If neither does, the payload is staged through sends.
//
// A cached registration is good for one allocation only. It also keeps that memory from really
// being freed, so those of allocations that have ended are looked for and dropped.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "base/time.hpp"
#include "link/verbs/library.hpp"
#include "memory/device/device.hpp"
#include "memory/registration_cache.hpp"

namespace weft::link::verbs {

struct Region : memory::Registration {
  explicit Region(Owned<ibv_mr> made)
      : local_key(made->lkey), remote_key(made->rkey), region(std::move(made)) {}
  void deregister() noexcept override { region.reset(); }

  const uint32_t local_key;
  const uint32_t remote_key;
  Owned<ibv_mr> region;
};

// Thread-safe. It must outlive the cache.
class DeviceRegions {
 public:
  explicit DeviceRegions(ibv_pd* domain) : domain_(domain) {}

  // `bytes` is marked. Empty if it has to be staged, and then the log says why.
  memory::RegistrationCache::Reference acquire(memory::RegistrationCache& cache, ConstBytes bytes,
                                               unsigned access);

  void sweep(memory::RegistrationCache& cache, Time now);
  Time next_sweep() const { return any_ ? next_sweep_.load() : kNever; }

 private:
  using Device = memory::device::Device;
  using AllocationName = std::pair<const Device*, uint64_t>;

  struct DeviceRegion;

  Owned<ibv_mr> register_either_way(Device& device, memory::Range range, unsigned access);
  void announce(const Device& device, std::string_view way, const std::string& reason);

  ibv_pd* domain_;
  std::atomic<bool> any_ = false;
  std::atomic<Time> next_sweep_{};
  std::mutex mutex_;
  List<DeviceRegion> regions_;
  std::set<AllocationName> refused_;  // lately
  std::map<const Device*, std::set<std::string_view>> announced_;
};

}  // namespace weft::link::verbs
