#include "base/timer_heap.hpp"

namespace weft {

void TimerHeap::bring_forward(Timer& timer, Time due) {
  if (timer.due_ == kNever) {
    timer.position_ = heap_.size();
    heap_.push_back(&timer);
  }
  timer.due_ = due;
  sift(timer, timer.position_);
}

void TimerHeap::cancel(Timer& timer) {
  if (timer.due_ == kNever) return;
  timer.due_ = kNever;
  Timer& last = *heap_.back();
  heap_.pop_back();
  if (&last != &timer) sift(last, timer.position_);
}

// Puts the timer where it belongs, starting from a position that is free.
void TimerHeap::sift(Timer& timer, size_t position) {
  while (position > 0 && timer.due_ < heap_[(position - 1) / 2]->due_) {
    place(*heap_[(position - 1) / 2], position);
    position = (position - 1) / 2;
  }
  for (size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1]->due_ < heap_[child]->due_) ++child;
    if (heap_[child]->due_ >= timer.due_) break;
    place(*heap_[child], position);
    position = child;
  }
  place(timer, position);
}

void TimerHeap::place(Timer& timer, size_t position) {
  heap_[position] = &timer;
  timer.position_ = position;
}

}  // namespace weft
