// Whether this process can hold device memory at all, for the price of three loads.
//
// A program may load a GPU runtime at any time. So "no runtime" is kept with the dynamic loader's
// count of the libraries that it has ever loaded, and holds until that count moves.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft::memory::device {

namespace detail {
inline constexpr uint64_t kNoLoads = 0;
inline constinit std::atomic<const uint64_t*> load_counter = &kNoLoads;
inline constinit std::atomic<uint64_t> scanned_at = UINT64_MAX;
inline constinit std::atomic<bool> present = false;
}  // namespace detail

inline bool has_unscanned_libraries() {
  const uint64_t* counter = detail::load_counter.load(std::memory_order_relaxed);
  return __atomic_load_n(counter, __ATOMIC_RELAXED) != detail::scanned_at;
}

// False means that every pointer is host memory. After true, ask `describe`.
inline bool may_be_present() {
  return has_unscanned_libraries() || detail::present.load(std::memory_order_relaxed);
}

inline void note_presence() {
  detail::present = true;
}

uint64_t libraries_ever_loaded();

}  // namespace weft::memory::device
