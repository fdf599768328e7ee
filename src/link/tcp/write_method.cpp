#include "link/tcp/write_method.hpp"

#include <algorithm>
#include <utility>

#include "base/median.hpp"
#include "link/tcp/splice_ring.hpp"

namespace weft::link::tcp {
namespace {

constexpr uint64_t kSampleBytes = 2 * kMiB;

// The bytes between trials double while they change nothing.
constexpr uint64_t kLeastBetweenTrials = 256 * kMiB;
constexpr uint64_t kMostWhileSplicing = 512 * kMiB;
constexpr uint64_t kMostWhileCopying = 2048 * kMiB;

// Splicing takes memory and descriptors, so it must cost less than this share.
constexpr double kWorthSplicing = 0.9;

}  // namespace

// The slower host limits a stream in one direction. Where bytes cross, each host pays both costs.
double WriteMethodChooser::Sample::cost() const {
  const auto [less, more] = std::minmax({writing.per_byte(), reading.per_byte()});
  return more +
         less * std::min(static_cast<double>(received) / static_cast<double>(writing.bytes), 1.0);
}

// Returns the median of the last three, since a host that loses its core spoils a sample.
std::optional<double> WriteMethodChooser::add_sample(double cost) {
  sample_ = {};
  samples_[sample_count_++ % samples_.size()] = cost;
  if (sample_count_ < samples_.size()) return std::nullopt;
  return median(samples_);
}

// The kernel's copy can become several times slower when a thread moves, so it is watched.
void WriteMethodChooser::on_written(size_t size, Duration took, uint64_t written) {
  sample_.writing.add(size, took);
  if (wants_reports(written) || sample_.writing.bytes < kSampleBytes) return;
  const std::optional<double> cost = add_sample(sample_.writing.per_byte());
  if (cost && *cost * kWorthSplicing > std::min(costs_[1], costs_[2]))
    skip_until(next_trial_ = written);
}

void WriteMethodChooser::on_read(uint64_t from, uint64_t to, Duration took, uint64_t written) {
  if (from < valid_from_) return skip_until(valid_from_);
  sample_.reading.add(to - from, took);
  if (std::min(sample_.reading.bytes, sample_.writing.bytes) < kSampleBytes) return;
  const std::optional<double> cost = add_sample(sample_.cost());
  if (!cost) return;
  costs_[static_cast<size_t>(method())] = *cost * (splices() ? 1 : kWorthSplicing);
  // A method's first lap of the ring meets page faults, or what another has left in the caches.
  if (++tried_ < methods_) return skip_until(written + (splices() ? SpliceRing::kSize : 0));
  end_trial(static_cast<size_t>(std::ranges::min_element(costs_) - costs_.begin()), written);
}

void WriteMethodChooser::put_off_trial(uint64_t written) {
  costs_.fill(kUnknown);
  end_trial(0, written);
}

void WriteMethodChooser::skip_until(uint64_t offset) {
  valid_from_ = offset;
  sample_ = {};
  sample_count_ = 0;
}

void WriteMethodChooser::end_trial(size_t cheapest, uint64_t written) {
  tried_ = 0;
  const bool changes = std::exchange(usual_, cheapest) != cheapest;
  between_trials_ = std::clamp(changes ? 0 : 2 * between_trials_, kLeastBetweenTrials,
                               usual_ == 0 ? kMostWhileCopying : kMostWhileSplicing);
  next_trial_ = written + between_trials_;
  skip_until(next_trial_);
}

}  // namespace weft::link::tcp
