#include "engine/core/memory_budget.hpp"

#include <utility>

#include "base/log.hpp"

namespace weft::engine {

constexpr Duration kComplainAfter = 5s;

Time MemoryBudget::next_deadline() const {
  return holding_back() && complaint_ != nullptr ? holding_since_ + kComplainAfter : kNever;
}

void MemoryBudget::run_timers(Time now) {
  if (now < next_deadline()) return;
  log::alert("{} Post the receives sooner, or raise FI_WEFT_UNEXPECTED_LIMIT.",
             std::exchange(complaint_, nullptr));
}

}  // namespace weft::engine
