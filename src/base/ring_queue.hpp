#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace weft {

// A first-in, first-out queue that allocates only when it outgrows its largest size so far.
// Its counters are narrow because every peer has several queues.
template <class T>
class RingQueue {
 public:
  bool empty() const { return head_ == tail_; }
  size_t size() const { return tail_ - head_; }

  T& operator[](size_t index) { return slots_[(head_ + index) & (capacity_ - 1)]; }
  const T& operator[](size_t index) const { return slots_[(head_ + index) & (capacity_ - 1)]; }
  T& front() { return (*this)[0]; }
  T& back() { return (*this)[size() - 1]; }

  // Afterwards the next push_back cannot fail.
  void make_room() {
    if (size() == capacity_) [[unlikely]]
      grow();
  }

  void reserve(size_t count) {
    while (capacity_ < count) grow();
  }

  // The new last item, with whatever value its slot had.
  T& append() {
    make_room();
    return slots_[tail_++ & (capacity_ - 1)];
  }

  void push_back(T value) { append() = std::move(value); }

  // The slot keeps its value until it is used again.
  void pop_front() {
    assert(!empty());
    ++head_;
  }

 private:
  static constexpr uint32_t kMaxSlots = uint32_t{1} << 31;

  [[gnu::noinline]] void grow() {
    if (capacity_ == kMaxSlots) throw std::bad_alloc();
    const uint32_t count = tail_ - head_;
    const uint32_t capacity = std::max<uint32_t>(2 * capacity_, 4);
    auto slots = std::make_unique<T[]>(capacity);
    for (size_t i = 0; i < count; ++i) slots[i] = std::move((*this)[i]);
    slots_ = std::move(slots);
    capacity_ = capacity;
    head_ = 0 - capacity;  // slot 0, one lap before the counters wrap, so that tests cross that too
    tail_ = head_ + count;
  }

  std::unique_ptr<T[]> slots_;
  uint32_t capacity_ = 0;
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
};

}  // namespace weft
