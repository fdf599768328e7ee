#pragma once

#include <dlfcn.h>

#include <set>

#include "base/bytes.hpp"
#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/memory.hpp"
#include "behaviour/rig/process.hpp"
#include "memory/device/dmabuf.hpp"
#include "memory/device/runtimes.hpp"
#include "rigs/gpu/control.hpp"

namespace weft::behaviour {

namespace device = memory::device;

// Loads the stand-in for "cuda", "ze" or "rocr". Its refusals end with this object.
// With WEFT_TEST_REAL_GPU it is the vendor's library instead, for cases that count and refuse
// nothing.
class StandIn {
 public:
  explicit StandIn(std::string_view runtime) {
    for (const device::Vendor& vendor : device::kVendors) {
      if (vendor.word != runtime) continue;
      const std::string folder =
          std::getenv("WEFT_TEST_REAL_GPU") != nullptr ? "" : WEFT_STANDIN_PATH "/";
      library_ = dlopen((folder + vendor.library).c_str(), RTLD_NOW);
    }
    if (library_ == nullptr) throw std::runtime_error("cannot load the stand-in driver");
  }
  ~StandIn() {
    for (const char* event : std::set(refused_)) refuse(event, 0);
  }

  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(dlsym(library_, symbol));
  }

  size_t count(const char* event) const {
    return find<decltype(standin_count)>("standin_count")(event);
  }
  void refuse(const char* event, size_t times = standin::kAlways) {
    refused_.insert(event);
    find<decltype(standin_refuse)>("standin_refuse")(event, times);
  }
  size_t open_imports() const { return find<size_t()>("standin_open_imports")(); }
  size_t most_copies_at_once() const { return find<size_t()>("standin_most_copies_at_once")(); }

 private:
  void* library_ = nullptr;
  std::set<const char*> refused_;
};

// The driver calls that cases count or refuse.
struct Brand {
  const char* word;
  fi_hmem_iface iface;
  const char* query;
  const char* start_copy;
  const char* export_handle;
  const char* open_handle;

  friend std::ostream& operator<<(std::ostream& out, const Brand& brand) {
    return out << brand.word;
  }
};

inline constexpr Brand kBrands[] = {
    {"cuda", FI_HMEM_CUDA, "cuPointerGetAttributes", "cuMemcpyAsync", "cuIpcGetMemHandle",
     "cuIpcOpenMemHandle_v2"},
    {"ze", FI_HMEM_ZE, "zeMemGetAllocProperties", "zeCommandListAppendMemoryCopy",
     "zeMemGetIpcHandle", "zeMemOpenIpcHandle"},
    {"rocr", FI_HMEM_ROCR, "hsa_amd_pointer_info", "hsa_amd_memory_async_copy",
     "hsa_amd_ipc_memory_create", "hsa_amd_ipc_memory_attach"},
};

// A fixture whose buffers are on the devices of one runtime.
template <class Base>
class OnRuntime : public Base {
 protected:
  explicit OnRuntime(const char* word) : driver(word), word_(word) {}

  void SetUp() override {
    Base::SetUp();
    select_memory(word_);
  }
  void TearDown() override {
    Base::TearDown();
    select_memory("");
  }

  StandIn driver;

 private:
  const char* word_;
};

// Each runtime in turn.
class DeviceFixture : public OnRuntime<Fixture>, public testing::WithParamInterface<Brand> {
 protected:
  DeviceFixture() : OnRuntime(GetParam().word) {}

  static device::Device& gpu() { return current_runtime()->device({}); }
};

#define RUN_ON_EVERY_RUNTIME(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(kBrands), testing::PrintToStringParamName())

// Memory of a chosen kind, freed with this object.
struct Allocated : Buffer {
  Allocated(device::Device& device, device::Kind of_kind, size_t size)
      : Buffer(device.allocate(of_kind, size), size), owner(device), kind(of_kind) {}
  Allocated(const Allocated&) = delete;
  Allocated& operator=(const Allocated&) = delete;
  ~Allocated() { owner.free(kind, data()); }

  device::Device& owner;
  device::Kind kind;
};

inline const Options kWithHmem{.capabilities = kUsualCapabilities | FI_HMEM};

// The result of fi_mr_regattr.
inline int try_register(Domain& domain, Buffer memory, unsigned iface, uint64_t flags = 0,
                        int number = 0) {
  const iovec segment = memory.segment();
  fi_mr_attr attributes{.mr_iov = &segment, .iov_count = 1, .access = FI_SEND};
  store(&attributes.iface, iface);
  attributes.device.cuda = number;
  fid_mr* mr = nullptr;
  const int result = fi_mr_regattr(domain.domain, &attributes, flags, &mr);
  if (result == 0) fi_close(&mr->fid);
  return result;
}

// As fabtests' fi_xe_mr_reg does it: no count and no iface. Returns the result of fi_mr_regattr.
inline int register_dmabuf(Domain& domain, const compat::MrDmabuf& range, Region& region) {
  static uint64_t next_key = 5000;
  const fi_mr_attr attributes{.mr_iov = reinterpret_cast<const iovec*>(&range),
                              .access = kRemoteAccess,
                              .requested_key = next_key++};
  fid_mr* mr = nullptr;
  const int result = fi_mr_regattr(domain.domain, &attributes, compat::kMrDmabuf, &mr);
  if (result == 0) region = domain.adopt(mr, static_cast<char*>(range.base_addr) + range.offset);
  return result;
}

}  // namespace weft::behaviour
