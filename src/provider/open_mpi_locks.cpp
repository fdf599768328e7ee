#include "provider/open_mpi_locks.hpp"

#include <dlfcn.h>

#include <cstddef>
#include <string>

namespace weft::provider {
namespace {

constexpr int kModeNoCheck = 1;

// Places in ompi_osc_base_module_3_0_0_t.
constexpr size_t kLockSlot = 20;
constexpr size_t kLockAllSlot = 22;

int (*pt2pt_lock)(int type, int target, int assertions, void* window) = nullptr;
int (*pt2pt_lock_all)(int assertions, void* window) = nullptr;

int checked_lock(int type, int target, int assertions, void* window) {
  return pt2pt_lock(type, target, assertions & ~kModeNoCheck, window);
}

int checked_lock_all(int assertions, void* window) {
  return pt2pt_lock_all(assertions & ~kModeNoCheck, window);
}

// Open MPI may load the component only after its ofi components, which lie in the same folder. The
// handle is never closed, so the component's data lasts until then.
void* load_osc_pt2pt() {
  for (const char* name : {"mca_btl_ofi_component", "mca_mtl_ofi_component"}) {
    Dl_info found{};
    if (dladdr(dlsym(RTLD_DEFAULT, name), &found) == 0) continue;
    const std::string path = found.dli_fname;
    return dlopen((path.substr(0, path.rfind('/')) + "/mca_osc_pt2pt.so").c_str(), RTLD_LAZY);
  }
  return nullptr;
}

}  // namespace

void make_osc_pt2pt_take_every_lock() {
  static void* const component = load_osc_pt2pt();
  if (component == nullptr) return;
  // Each new window copies its functions from this table.
  auto* table = static_cast<void**>(dlsym(component, "ompi_osc_pt2pt_module_template"));
  if (table == nullptr || table[kLockSlot] != dlsym(component, "ompi_osc_pt2pt_lock")) return;
  pt2pt_lock = reinterpret_cast<decltype(pt2pt_lock)>(table[kLockSlot]);
  pt2pt_lock_all = reinterpret_cast<decltype(pt2pt_lock_all)>(table[kLockAllSlot]);
  table[kLockSlot] = reinterpret_cast<void*>(checked_lock);
  table[kLockAllSlot] = reinterpret_cast<void*>(checked_lock_all);
}

}  // namespace weft::provider
