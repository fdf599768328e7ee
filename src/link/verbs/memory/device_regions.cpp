#include "link/verbs/memory/device_regions.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/verbs/memory/pinning.hpp"

namespace weft::link::verbs {
namespace {

constexpr Duration kDeviceSweepInterval = 200ms;
constexpr size_t kMostRefusalsKept = 1024;

std::optional<memory::device::Allocation> allocation_at(const void* marked) {
  using namespace memory::device;
  return memory::device::Device::of(marked).runtime().describe(unmarked(marked));
}

// A dmabuf needs a file descriptor, too.
bool may_pass(int failure) {
  return memory::is_shortage(failure) || failure == EMFILE || failure == ENFILE;
}

}  // namespace

struct DeviceRegions::DeviceRegion final : Region, ListNode<> {
  DeviceRegion(DeviceRegions& all, Owned<ibv_mr> made, const memory::RegistrationRequest& asked)
      : Region(std::move(made)), owner(all), request(asked) {
    const std::lock_guard lock(owner.mutex_);
    owner.regions_.push_back(*this);
    owner.any_ = true;
  }
  ~DeviceRegion() override {
    const std::lock_guard lock(owner.mutex_);
    unlink();
    owner.any_ = !owner.regions_.empty();
  }

  DeviceRegions& owner;
  const memory::RegistrationRequest request;
};

// The cache knows device memory by its marked addresses, which no two devices share.
memory::RegistrationCache::Reference DeviceRegions::acquire(memory::RegistrationCache& cache,
                                                            ConstBytes bytes, unsigned access) {
  Device& device = Device::of(bytes.data());
  const auto allocation = allocation_at(bytes.data());
  if (!allocation || allocation->kind != memory::device::Kind::kDevice) {
    announce(device, "staging", "managed memory moves, so a NIC cannot hold it");
    return {};
  }
  const memory::RegistrationRequest request{.range = memory::Range::of(bytes.data(), bytes.size()),
                                            .access = access,
                                            .allocation = allocation->id,
                                            .bypass = allocation->id == 0};
  const AllocationName name{&device, allocation->id};
  if (const std::lock_guard lock(mutex_); refused_.contains(name)) return {};
  const auto make_region = [&](memory::Range range) {
    return std::make_unique<DeviceRegion>(*this, register_either_way(device, range, access),
                                          request);
  };
  try {
    return making_room([&] { return cache.acquire(request, make_region); });
  } catch (const Error& error) {
    announce(device, "staging", error.what());
    const std::lock_guard lock(mutex_);
    if (refused_.size() == kMostRefusalsKept) refused_.clear();
    if (allocation->id != 0 && !may_pass(error.code())) refused_.insert(name);
    return {};
  }
}

Owned<ibv_mr> DeviceRegions::register_either_way(Device& device, memory::Range range,
                                                 unsigned access) {
  void* address = memory::device::unmarked(range.address());
  std::string reason;
  int code = 0;
  try {
    if (library().reg_dmabuf_mr == nullptr) {
      throw Error(EOPNOTSUPP, "libibverbs is too old to have ibv_reg_dmabuf_mr");
    }
    const memory::device::Dmabuf dmabuf = device.export_dmabuf(address, range.size());
    Owned<ibv_mr> region(library().reg_dmabuf_mr(domain_, dmabuf.offset, range.size(),
                                                 reinterpret_cast<uintptr_t>(address),
                                                 dmabuf.fd.get(), static_cast<int>(access)));
    if (!region) throw_errno("ibv_reg_dmabuf_mr");
    announce(device, "dmabuf", "the NIC takes it");
    return region;
  } catch (const Error& error) {
    reason = error.what();
    code = error.code();
  }
  Owned<ibv_mr> region(library().reg_mr(domain_, address, range.size(), static_cast<int>(access)));
  if (!region) {
    const int second = errno;
    // A shortage either way makes the cache evict, and try again.
    throw Error(may_pass(code) ? code : second,
                fmt::format("{}; ibv_reg_mr, for peer memory: {}", reason, errno_text(second)));
  }
  announce(device, "peer memory", reason);
  return region;
}

void DeviceRegions::announce(const Device& device, std::string_view way,
                             const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!announced_[&device].insert(way).second) return;
  log::info("verbs: the memory of {} goes by {}: {}", device.name(), way, reason);
}

void DeviceRegions::sweep(memory::RegistrationCache& cache, Time now) {
  if (now < next_sweep()) return;
  next_sweep_ = now + kDeviceSweepInterval;
  try {
    std::vector<memory::RegistrationRequest> requests;
    {
      const std::lock_guard lock(mutex_);
      for (const DeviceRegion& region : regions_) requests.push_back(region.request);
    }
    for (const memory::RegistrationRequest& request : requests) {
      const auto allocation = allocation_at(request.range.address());
      if (allocation && allocation->id == request.allocation) continue;
      if (auto stale = cache.find(request)) stale.revoke();
    }
  } catch (const std::exception& error) {
    log::warn("verbs: looking for freed device memory: {}", error.what());
  }
}

}  // namespace weft::link::verbs
