#pragma once

#include <algorithm>
#include <cstddef>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::engine {

// The memory held for messages that wait for their receives, on one side of the transfer.
class MemoryBudget {
 public:
  // `complaint` is printed, once, if the budget holds senders back for long.
  MemoryBudget(size_t limit, const char* complaint) : limit_(limit), complaint_(complaint) {}

  size_t limit() const { return limit_; }
  size_t used() const { return used_; }
  bool exceeded() const { return used_ > limit_; }

  void charge(size_t bytes) { used_ += bytes; }
  void refund(size_t bytes) { used_ -= bytes; }

  void start_holding_back(Time now) { holding_since_ = std::min(holding_since_, now); }
  void stop_holding_back() { holding_since_ = kNever; }
  bool holding_back() const { return holding_since_ != kNever; }

  void run_timers(Time now);
  Time next_deadline() const;

 private:
  size_t limit_;
  size_t used_ = 0;
  Time holding_since_ = kNever;
  const char* complaint_;  // null once printed
};

}  // namespace weft::engine
