#include "link/tcp/write_method.hpp"

#include <algorithm>

namespace weft::link::tcp {
namespace {

constexpr uint64_t kSampleBytes = 2 * kMiB;

// The bytes between trials double while they change nothing.
constexpr uint64_t kLeastBetweenTrials = 256 * kMiB;
constexpr uint64_t kMostBetweenTrials = 2048 * kMiB;

// Splicing takes memory and descriptors, so it must cost less than this share.
constexpr double kWorthSplicing = 0.9;

}  // namespace

void WriteMethodChooser::on_read(uint64_t from, uint64_t to, Duration took, uint64_t written) {
  if (from < valid_from_) return skip_until(valid_from_);
  reading_.add(to - from, took);
  if (std::min(reading_.bytes, writing_.bytes) < kSampleBytes) return;
  samples_[sample_count_++ % samples_.size()] = writing_.per_byte() + reading_.per_byte();
  writing_ = reading_ = {};
  if (sample_count_ < samples_.size()) return;
  // A median, since a host that loses its core spoils a sample.
  const double cost = std::clamp(samples_[0], std::min(samples_[1], samples_[2]),
                                 std::max(samples_[1], samples_[2]));
  if (on_trial_) {
    const double ratio = splicing_is_cheaper_ ? usual_cost_ / cost : cost / usual_cost_;
    end_trial((ratio < kWorthSplicing) != splicing_is_cheaper_, written);
  } else {
    on_trial_ = true;
    usual_cost_ = cost;
    skip_until(written);
  }
}

void WriteMethodChooser::skip_until(uint64_t offset) {
  valid_from_ = offset;
  writing_ = reading_ = {};
  sample_count_ = 0;
}

void WriteMethodChooser::end_trial(bool changes, uint64_t written) {
  on_trial_ = false;
  splicing_is_cheaper_ ^= changes;
  between_trials_ =
      std::clamp(changes ? 0 : 2 * between_trials_, kLeastBetweenTrials, kMostBetweenTrials);
  next_trial_ = written + between_trials_;
  skip_until(next_trial_);
}

}  // namespace weft::link::tcp
