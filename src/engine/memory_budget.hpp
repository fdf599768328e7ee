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

  void charge(size_t bytes) {
    used_ += bytes;
    peak_ = std::max(peak_, used_);
  }
  void refund(size_t bytes) { used_ -= bytes; }

  void start_holding_back(Time now) { holding_since_ = std::min(holding_since_, now); }
  void stop_holding_back() { holding_since_ = kNever; }
  bool holding_back() const { return holding_since_ != kNever; }

  // Returns true when much of the memory has been free for a while, and should go to the system.
  bool run_timers(Time now);
  Time next_deadline(Time now) const;

 private:
  Time complaint_due() const;
  bool has_shrunk() const;

  size_t limit_;
  size_t used_ = 0;
  size_t peak_ = 0;  // since memory last went back to the system
  Time holding_since_ = kNever;
  Time release_at_ = kNever;
  const char* complaint_;  // null once printed
};

}  // namespace weft::engine
