#pragma once

#include <array>
#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::memory {

// Reuses a few freed buffers. malloc would give a burst of them back to the kernel, and the next
// burst would pay for a page fault every few kilobytes. Not thread-safe.
class BufferPool {
 public:
  using Buffer = std::unique_ptr<std::byte[]>;

  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool() { clear(); }

  Buffer take(size_t size) {
    if (!is_kept(size)) return std::make_unique_for_overwrite<std::byte[]>(size);
    std::byte*& top = lists_[list_of(size)];
    if (top == nullptr) return std::make_unique_for_overwrite<std::byte[]>(rounded(size));
    kept_ -= rounded(size);
    return pop(top);
  }

  // `size` must be the one given to `take`.
  void give(Buffer buffer, size_t size) {
    if (!buffer || !is_kept(size) || kept_ + rounded(size) > kMaxKept) return;
    kept_ += rounded(size);
    in_use_ = true;
    std::byte*& top = lists_[list_of(size)];
    store(buffer.get(), top);
    top = buffer.release();
  }

  // Frees every buffer after a whole period without use.
  void run_timers(Time now) {
    if (kept_ == 0 || now < period_end_) return;
    period_end_ = now + kPeriod;
    if (!std::exchange(in_use_, false)) clear();
  }

 private:
  static constexpr Duration kPeriod = 500ms;
  static constexpr size_t kStep = 4 * kKiB;
  static constexpr size_t kLists = 16;
  static constexpr size_t kMaxKept = kReuseMemory ? 2 * kMiB : 0;

  static bool is_kept(size_t size) { return size >= kStep && size <= kStep * kLists; }
  static size_t list_of(size_t size) { return (size - 1) / kStep; }
  static size_t rounded(size_t size) { return (list_of(size) + 1) * kStep; }

  // A kept buffer starts with the address of the one below it.
  static Buffer pop(std::byte*& top) { return Buffer(std::exchange(top, load<std::byte*>(top))); }

  void clear() {
    for (std::byte*& top : lists_) {
      while (top != nullptr) pop(top);
    }
    kept_ = 0;
  }

  std::array<std::byte*, kLists> lists_{};
  size_t kept_ = 0;
  bool in_use_ = false;
  Time period_end_{};
};

}  // namespace weft::memory
