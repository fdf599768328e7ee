// dl_iterate_phdr reports the loader's count, but under a process-wide lock that costs as much as a
// short message. Watching the last link_map for a successor needs no lock, but would keep a library
// of the program's from unloading. So the count is read in place, where glibc allows that.
#include "memory/device/presence.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <span>

namespace weft::memory::device {
namespace {

// The words of the loader's state that may hold the count. Empty on another C library.
std::span<const uint64_t> loader_state() {
  void* state = dlsym(RTLD_DEFAULT, "_rtld_global");
  Dl_info place{};
  void* entry = nullptr;
  if (state == nullptr || dladdr1(state, &place, &entry, RTLD_DL_SYMENT) == 0 || entry == nullptr) {
    return {};
  }
  const std::span words(static_cast<const uint64_t*>(state),
                        static_cast<const ElfW(Sym)*>(entry)->st_size / sizeof(uint64_t));
  return words.subspan(2);  // the second word counts the libraries loaded now, often as many
}

}  // namespace

// The count's place differs between versions, so it is found by its value while the lock holds it
// still. Unless exactly one word has that value, every call goes on taking the lock.
uint64_t libraries_ever_loaded() {
  const uint64_t* counter = detail::load_counter;
  if (counter != &detail::kNoLoads) return __atomic_load_n(counter, __ATOMIC_RELAXED);
  struct Search {
    std::span<const uint64_t> words;
    uint64_t loads = 0;
  } search;
  const auto look = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& [words, loads] = *static_cast<Search*>(data);
    loads = info->dlpi_adds;
    const auto matches = [value = loads](const uint64_t& word) {
      return __atomic_load_n(&word, __ATOMIC_RELAXED) == value;
    };
    if (std::count_if(words.begin(), words.end(), matches) == 1) {
      detail::load_counter = &*std::find_if(words.begin(), words.end(), matches);
    }
    return 1;
  };
  dl_iterate_phdr(look, &search);
  if (search.loads != detail::scanned_at) {
    search.words = loader_state();
    dl_iterate_phdr(look, &search);
  }
  return search.loads;
}

}  // namespace weft::memory::device
