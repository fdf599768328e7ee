#pragma once

#include <algorithm>

#include "base/time.hpp"

namespace weft::reliable {

// A smoothed round-trip time and its variation, with the weights of RFC 6298.
class RoundTrip {
 public:
  explicit RoundTrip(Duration guess) : smoothed_(guess), variation_(guess / 2) {}

  void add(Duration sample) {
    if (!measured_) {
      *this = RoundTrip(sample);
      measured_ = true;
      return;
    }
    variation_ += (std::chrono::abs(sample - smoothed_) - variation_) / 4;
    smoothed_ += (sample - smoothed_) / 8;
  }

  Duration smoothed() const { return smoothed_; }

  // An answer that takes longer than this is late.
  Duration bound() const {
    return smoothed_ + std::max<Duration>({4 * variation_, smoothed_ / 8, 5us});
  }

 private:
  Duration smoothed_;
  Duration variation_;
  bool measured_ = false;
};

}  // namespace weft::reliable
