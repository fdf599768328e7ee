#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace weft::cli::bench {

// Any number of samples in bounded memory: exact below 1024, and within 0.1% above.
class Histogram {
 public:
  void add(uint64_t value) {
    const size_t shift = std::bit_width(value / (2 * kSteps));
    const size_t bucket = shift * kSteps + (value >> shift);
    if (bucket >= counts_.size()) counts_.resize(bucket + 1);
    ++counts_[bucket];
    ++total_;
  }

  // The least sample that `share` of all samples do not exceed. Needs a sample.
  double percentile(double share) const {
    const auto rank = static_cast<uint64_t>(std::ceil(share * static_cast<double>(total_)));
    size_t bucket = 0;
    for (uint64_t seen = counts_[0]; seen < rank;) seen += counts_[++bucket];
    const size_t shift = bucket < 2 * kSteps ? 0 : bucket / kSteps - 1;
    const uint64_t middle = ((bucket - shift * kSteps) << shift) + (uint64_t{1} << shift) / 2;
    return static_cast<double>(middle);
  }

 private:
  static constexpr size_t kSteps = 512;  // buckets for each doubling

  std::vector<uint64_t> counts_;
  uint64_t total_ = 0;
};

// Needs a value.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace weft::cli::bench
