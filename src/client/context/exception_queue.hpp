#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

namespace weft::client {

// The exceptions of handlers and callbacks, until the program makes a call that may throw them.
// It may never do so, so only the oldest few are kept.
class ExceptionQueue {
 public:
  bool empty() const { return count_ == 0; }

  void keep_current() noexcept {
    if (count_ < kept_.size()) kept_[count_++] = std::current_exception();
  }

  void rethrow_oldest() {
    if (empty()) [[likely]]
      return;
    std::rotate(kept_.begin(), kept_.begin() + 1, kept_.end());
    --count_;
    std::rethrow_exception(std::exchange(kept_.back(), nullptr));
  }

 private:
  std::array<std::exception_ptr, 16> kept_;
  size_t count_ = 0;
};

}  // namespace weft::client
