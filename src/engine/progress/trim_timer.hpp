#pragma once

#include <algorithm>
#include <cstddef>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::engine {

// Says when to give memory back to the system: once half of the most that was in use has been free
// for a while. A burst that soon comes again would otherwise pay for every page twice.
class TrimTimer {
 public:
  bool expired(Time now, size_t in_use) {
    peak_ = std::max(peak_, in_use);
    due_ = has_shrunk(in_use) ? std::min(due_, now + kDelay) : kNever;
    if (now < due_) return false;
    due_ = kNever;
    peak_ = in_use;
    return true;
  }

  Time next_deadline(Time now, size_t in_use) const {
    return has_shrunk(in_use) && due_ == kNever ? now : due_;
  }

 private:
  static constexpr Duration kDelay = 500ms;
  static constexpr size_t kLeastPeak = 4 * kMiB;

  bool has_shrunk(size_t in_use) const { return peak_ >= kLeastPeak && in_use <= peak_ / 2; }

  size_t peak_ = 0;  // since the last trim
  Time due_ = kNever;
};

}  // namespace weft::engine
