#pragma once

#include <chrono>

namespace weft {

// Any std::chrono duration. One that nanoseconds cannot hold, such as seconds::max(), never ends.
class Timeout {
 public:
  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> length) : length_(saturate(length)) {}

  constexpr std::chrono::nanoseconds length() const { return length_; }

 private:
  static constexpr std::chrono::nanoseconds saturate(std::chrono::duration<double, std::nano> any) {
    constexpr double kLongest = 9e18;
    if (any.count() >= kLongest) return std::chrono::nanoseconds::max();
    if (any.count() > -kLongest) return std::chrono::duration_cast<std::chrono::nanoseconds>(any);
    return std::chrono::nanoseconds::min();
  }

  std::chrono::nanoseconds length_;
};

}  // namespace weft
