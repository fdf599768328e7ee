#include "engine/memory_budget.hpp"

#include <utility>

#include "base/log.hpp"

namespace weft::engine {
namespace {

constexpr Duration kComplainAfter = 5s;

// A burst that soon comes again would pay for every page twice.
constexpr Duration kReleaseAfter = 500ms;
constexpr size_t kLeastRelease = 4 * kMiB;

}  // namespace

Time MemoryBudget::complaint_due() const {
  return holding_back() && complaint_ != nullptr ? holding_since_ + kComplainAfter : kNever;
}

bool MemoryBudget::has_shrunk() const {
  return peak_ >= kLeastRelease && used_ <= peak_ / 2;
}

bool MemoryBudget::run_timers(Time now) {
  if (now >= complaint_due()) {
    log::alert("{} Post the receives sooner, or raise FI_WEFT_UNEXPECTED_LIMIT.",
               std::exchange(complaint_, nullptr));
  }
  release_at_ = has_shrunk() ? std::min(release_at_, now + kReleaseAfter) : kNever;
  if (now < release_at_) return false;
  release_at_ = kNever;
  peak_ = used_;
  return true;
}

Time MemoryBudget::next_deadline(Time now) const {
  return std::min(complaint_due(), has_shrunk() && release_at_ == kNever ? now : release_at_);
}

}  // namespace weft::engine
