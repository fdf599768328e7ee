// Whether this process can hold device memory at all, for the price of three loads.
//
// A program may load a GPU runtime at any time. The dynamic loader appends each new library to its
// public list of link_maps, so "no runtime" holds while the last library scanned has no successor.
#pragma once

#include <link.h>

#include <atomic>

namespace weft::memory::device {

namespace detail {
inline constinit link_map unscanned{.l_next = &unscanned};
inline constinit std::atomic<const link_map*> last_scanned = &unscanned;
inline constinit std::atomic<bool> present = false;
}  // namespace detail

// ThreadSanitizer cannot see the loader's lock, which orders the making of a link_map before this.
[[gnu::no_sanitize_thread]] inline bool has_unscanned_libraries() {
  return __atomic_load_n(&detail::last_scanned.load()->l_next, __ATOMIC_RELAXED) != nullptr;
}

// False means that every pointer is host memory. After true, ask `describe`.
inline bool may_be_present() {
  return has_unscanned_libraries() || detail::present;
}

inline void note_presence() {
  detail::present = true;
}

}  // namespace weft::memory::device
