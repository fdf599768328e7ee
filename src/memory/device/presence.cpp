#include "memory/device/presence.hpp"

#include <dlfcn.h>
#include <link.h>

#include <mutex>
#include <span>

namespace weft::memory::device {
namespace {

constinit std::mutex presence_mutex;
constinit bool present = false;

// The words of glibc's loader's state. Empty on another C library.
std::span<const uint64_t> loader_state() {
  void* state = dlsym(RTLD_DEFAULT, "_rtld_global");
  Dl_info place{};
  void* entry = nullptr;
  if (state == nullptr || dladdr1(state, &place, &entry, RTLD_DL_SYMENT) == 0 || entry == nullptr) {
    return {};
  }
  return {static_cast<const uint64_t*>(state),
          static_cast<const ElfW(Sym)*>(entry)->st_size / sizeof(uint64_t)};
}

// dl_iterate_phdr reports the count, but takes a lock that costs as much as a short message. The
// count's own place is private and differs between versions, so it is found by its value, while
// that lock holds it still. If just one word has that value, it is the one. If not, callers go on
// taking the lock.
const uint64_t* find_load_counter() {
  struct Search {
    std::span<const uint64_t> words = loader_state();
    const uint64_t* found = nullptr;
    size_t matches = 0;
  } search;
  const auto look = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& own = *static_cast<Search*>(data);
    // The second word counts the libraries that are loaded now, which is often as many.
    for (size_t index = 2; index < own.words.size(); ++index) {
      if (__atomic_load_n(&own.words[index], __ATOMIC_RELAXED) != info->dlpi_adds) continue;
      own.found = &own.words[index];
      ++own.matches;
    }
    return 1;
  };
  dl_iterate_phdr(look, &search);
  return search.matches == 1 ? search.found : nullptr;
}

}  // namespace

uint64_t libraries_ever_loaded() {
  const uint64_t* counter = detail::load_counter;
  if (counter != &detail::kNoLoads) return __atomic_load_n(counter, __ATOMIC_RELAXED);
  uint64_t loads = 0;
  const auto read = [](dl_phdr_info* info, size_t /*size*/, void* result) {
    *static_cast<uint64_t*>(result) = info->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read, &loads);
  return loads;
}

void note_absence(uint64_t loads) {
  if (detail::load_counter == &detail::kNoLoads) {
    const uint64_t* counter = find_load_counter();
    if (counter == nullptr) return;
    detail::load_counter = counter;
  }
  const std::lock_guard lock(presence_mutex);
  if (!present) detail::absent_at = loads;
}

void note_presence() {
  const std::lock_guard lock(presence_mutex);
  present = true;
  detail::absent_at = UINT64_MAX;
}

}  // namespace weft::memory::device
