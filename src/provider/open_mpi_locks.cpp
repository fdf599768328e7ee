#include "provider/open_mpi_locks.hpp"

#include <dlfcn.h>

#include <cstddef>
#include <string>

namespace weft::provider {
namespace {

using LockFunction = int (*)(int type, int target, int assertions, void* window);

constexpr int kModeNoCheck = 1;
constexpr size_t kLockSlot = 20;  // osc_lock, in ompi_osc_base_module_3_0_0_t

LockFunction original_lock = nullptr;

int lock_without_nocheck(int type, int target, int assertions, void* window) {
  return original_lock(type, target, assertions & ~kModeNoCheck, window);
}

// Open MPI loads the component only after it has started btl/ofi, which lies in the same folder.
// The handle is never closed, so the component's data lasts until then.
void* load_osc_pt2pt() {
  Dl_info btl{};
  if (dladdr(dlsym(RTLD_DEFAULT, "mca_btl_ofi_component"), &btl) == 0) return nullptr;
  const std::string path = btl.dli_fname;
  return dlopen((path.substr(0, path.rfind('/')) + "/mca_osc_pt2pt.so").c_str(), RTLD_LAZY);
}

}  // namespace

void make_osc_pt2pt_take_every_lock() {
  static void* const component = load_osc_pt2pt();
  if (component == nullptr) return;
  // Each new window copies its functions from this table.
  auto* table = static_cast<LockFunction*>(dlsym(component, "ompi_osc_pt2pt_module_template"));
  const auto lock = reinterpret_cast<LockFunction>(dlsym(component, "ompi_osc_pt2pt_lock"));
  if (table == nullptr || lock == nullptr || table[kLockSlot] != lock) return;
  original_lock = lock;
  table[kLockSlot] = lock_without_nocheck;
}

}  // namespace weft::provider
