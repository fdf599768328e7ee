#pragma once

#include <cstddef>
#include <vector>

#include "base/time.hpp"

namespace weft {

class Timer {
 public:
  Time due() const { return due_; }

 private:
  friend class TimerHeap;

  Time due_ = kNever;  // kNever while not in a heap
  size_t position_ = 0;
};

// Timers by due time. A timer only moves earlier: setting one again after it fired too soon is far
// cheaper than moving it for every packet.
class TimerHeap {
 public:
  Time next() const { return heap_.empty() ? kNever : heap_.front()->due_; }
  Timer& first() const { return *heap_.front(); }

  void fire_by(Timer& timer, Time due) {
    if (due < timer.due_) bring_forward(timer, due);
  }

  void cancel(Timer& timer);

  // Afterwards `count` timers can be set with no allocation.
  void reserve(size_t count) {
    if (count > heap_.capacity()) heap_.reserve(2 * count);
  }

 private:
  void bring_forward(Timer& timer, Time due);
  void sift(Timer& timer, size_t position);
  void place(Timer& timer, size_t position);

  std::vector<Timer*> heap_;
};

}  // namespace weft
