#include "link/verbs/memory/pinning.hpp"

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "base/bytes.hpp"

namespace weft::link::verbs {
namespace {

// A capability that is held within a container's user namespace lifts no limit.
bool in_first_user_namespace() {
  constexpr ino_t kFirst = 0xeffffffd;
  struct stat own {};
  return stat("/proc/self/ns/user", &own) != 0 || own.st_ino == kFirst;
}

bool is_exempt() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{};
  return syscall(SYS_capget, &header, held.data()) == 0 &&
         (held[0].effective >> CAP_IPC_LOCK & 1) != 0 && in_first_user_namespace();
}

struct Listings {
  // A forked child starts with none, and with a lock that nobody holds.
  static Listings& get() {
    const ForkBarrier barrier;
    static Listings* current = nullptr;  // never destroyed: exit may need it
    if (current == nullptr || current->fork_generation.inherited()) current = new Listings{current};
    return *current;
  }

  Listings* of_parent;  // so that leak checkers can reach it
  ForkGeneration fork_generation;
  std::mutex mutex;
  List<CacheListing> all;
};

}  // namespace

size_t pinning_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  return is_exempt() ? SIZE_MAX : limit.rlim_cur;
}

std::string pinning_limit_text() {
  return fmt::format("RLIMIT_MEMLOCK is {} KiB (ulimit -l)", pinning_limit() / kKiB);
}

CacheListing::CacheListing(memory::RegistrationCache& cache) : cache_(cache) {
  Listings& listings = Listings::get();
  const std::lock_guard lock(listings.mutex);
  listings.all.push_back(*this);
}

CacheListing::~CacheListing() {
  if (fork_generation_.inherited()) return;
  const std::lock_guard lock(Listings::get().mutex);
  unlink();
}

bool CacheListing::flush_all() {
  Listings& listings = Listings::get();
  const std::lock_guard lock(listings.mutex);
  bool any = false;
  for (const CacheListing& listing : listings.all) any |= listing.cache_.flush();
  return any;
}

}  // namespace weft::link::verbs
