// Where threads sleep until a queue or a counter is ready: one descriptor that covers its wake-up
// and every worker behind it.
//
// One thread at a time, the leader, sleeps on the descriptor, since whoever clears the wake-up
// could otherwise take it from another. The rest wait for the leader, and look again each time it
// arms the wake-up or wakes.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "base/poller.hpp"
#include "engine/core/completion.hpp"
#include "engine/progress/backoff.hpp"

namespace weft::provider {

// A negative time-out is none.
inline Time deadline_in(int milliseconds) {
  return milliseconds < 0 ? kNever : Clock::now() + std::chrono::milliseconds(milliseconds);
}

class WaitObject {
 public:
  WaitObject();

  int fd() const { return poller_.fd(); }
  engine::Wakeup& wakeup() { return wakeup_; }

  // For a caller who will sleep on the descriptor by itself.
  void arm();

  // Counted: the same descriptor may come from several members of a wait set.
  void watch(int fd);
  void unwatch(int fd);

  // `attempt` makes progress and says whether the wait is over. `prepare` readies the workers for
  // sleep, and says whether that is safe. Returns false at the deadline, or when a signal wakes the
  // leader.
  template <class Attempt, class Prepare>
  bool wait(Time deadline, Attempt attempt, Prepare prepare) {
    const Time spin_until = Clock::now() + kSpinTime;
    while (true) {
      const uint64_t round = round_.load();
      if (attempt()) return true;
      const Time now = Clock::now();
      if (now >= deadline) return false;
      if (now < spin_until) {
        engine::back_off(false);
      } else if (const Leader lead(*this, round, deadline); lead.taken()) {
        if (attempt()) return true;
        if (prepare() && !wait_readable(fd(), deadline) && Clock::now() < deadline) return false;
      }
    }
  }

 private:
  // About what a sleep and its wake-up cost.
  static constexpr Duration kSpinTime = 30us;

  // Takes the lead and arms the wake-up, or else waits until `round` is over.
  class Leader {
   public:
    Leader(WaitObject& wait_object, uint64_t round, Time deadline);
    Leader(const Leader&) = delete;
    Leader& operator=(const Leader&) = delete;
    ~Leader();

    bool taken() const { return taken_; }

   private:
    WaitObject& wait_object_;
    bool taken_ = false;
  };

  void start_round(bool led);

  engine::Wakeup wakeup_;
  Poller poller_;
  std::mutex mutex_;
  std::condition_variable round_over_;
  std::atomic<uint64_t> round_ = 0;
  bool led_ = false;
  std::vector<int> watched_;
};

}  // namespace weft::provider
