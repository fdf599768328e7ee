#include "engine/core/memory_budget.hpp"

#include <utility>

#include "base/log.hpp"

namespace weft::engine {

constexpr Duration kWarnAfter = 5s;

Time MemoryBudget::next_deadline() const {
  return throttling() && warning_ != nullptr ? throttling_since_ + kWarnAfter : kNever;
}

void MemoryBudget::run_timers(Time now) {
  if (now < next_deadline()) return;
  log::alert("{} Post the receives sooner, or raise FI_WEFT_UNEXPECTED_LIMIT.",
             std::exchange(warning_, nullptr));
}

}  // namespace weft::engine
