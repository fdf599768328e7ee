// Whether this process can hold device memory at all, for the price of three loads.
//
// It can once it has loaded a GPU runtime, which it may do at any time. So the answer is kept with
// the dynamic loader's count of the libraries that it has ever loaded, and holds until that moves.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft::memory::device {

namespace detail {
inline constexpr uint64_t kNoLoads = 0;
inline constinit std::atomic<const uint64_t*> load_counter = &kNoLoads;
inline constinit std::atomic<uint64_t> absent_at = UINT64_MAX;
}  // namespace detail

// False means that every pointer is host memory. After true, `describe` settles it.
inline bool may_be_present() {
  return __atomic_load_n(detail::load_counter.load(std::memory_order_relaxed), __ATOMIC_RELAXED) !=
         detail::absent_at.load(std::memory_order_relaxed);
}

uint64_t libraries_ever_loaded();

// What a look at that many libraries found. Presence is for good.
void note_absence(uint64_t loads);
void note_presence();

}  // namespace weft::memory::device
