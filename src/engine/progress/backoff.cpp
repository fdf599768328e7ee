#include "engine/progress/backoff.hpp"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace weft::engine {
namespace {

constexpr unsigned kPollsWhenAlone = 512;
constexpr unsigned kPollsWhenCrowded = 4;
// A yield that lets another thread run adds this to the crowding, and any other takes 1 off. One
// such yield does not count as crowded: it may be a kernel thread, or an interrupt.
constexpr unsigned kCrowdingStep = 4;
constexpr unsigned kMostCrowding = 16;
constexpr Duration kEmptyYield = 2us;   // a longer yield has let another thread run
constexpr Duration kSlowestSpin = 2us;  // for each poll; a slower caller computes between them

// A thread that computes keeps the core for its whole slice, so yielding to it is expensive. Beside
// such a thread, first spin for as long as a running peer needs to answer.
constexpr Duration kWholeSlice = 1ms;
constexpr Duration kAnswerTime = 100us;

struct SpinState {
  unsigned empty_polls = 0;
  unsigned crowding = 0;
  bool idle = false;  // since `idle_since`
  bool beside_busy_thread = false;
  Time idle_since;
  Time last_check;
};

constinit thread_local SpinState spin_state;

[[gnu::noinline]] void yield_if_spinning(SpinState& self) {
  const Time before = Clock::now();
  const bool spinning = before - self.last_check < self.empty_polls * kSlowestSpin;
  self.empty_polls = 0;
  self.last_check = before;
  if (!std::exchange(self.idle, true)) self.idle_since = before;
  if (!spinning || (self.beside_busy_thread && before - self.idle_since < kAnswerTime)) return;
  sched_yield();
  self.last_check = Clock::now();
  if (const Duration away = self.last_check - before; away > kEmptyYield) {
    self.beside_busy_thread = away > kWholeSlice;
    self.crowding = std::min(self.crowding + kCrowdingStep, kMostCrowding);
  } else if (self.crowding != 0) {
    --self.crowding;
  }
}

}  // namespace

void back_off(bool poll_found_work) {
  SpinState& self = spin_state;
  if (poll_found_work) {
    self.empty_polls = 0;
    self.idle = false;
  } else if (++self.empty_polls >=
             (self.crowding > kCrowdingStep ? kPollsWhenCrowded : kPollsWhenAlone)) {
    yield_if_spinning(self);
  }
}

}  // namespace weft::engine
