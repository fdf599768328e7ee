#pragma once

#include <chrono>

namespace weft {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Time kNever = Time::max();

using namespace std::chrono_literals;

}  // namespace weft
