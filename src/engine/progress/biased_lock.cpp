#include "engine/progress/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::engine {
namespace {

bool membarrier(int command) {
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void fence_all_threads() {
  // A sandbox entered since the gate was made may deny the call. A pause drains stores too.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) usleep(1000);
}

}  // namespace

// Where a sandbox denies membarrier, every gate is shared.
Gate::Gate(bool one_caller_at_a_time)
    : biased_(one_caller_at_a_time && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void Gate::lock_ahead_of_helper() {
  if (mutex_.try_lock()) return;
  ++waiting_;
  mutex_.lock();
  --waiting_;
}

bool Gate::enter_shared() {
  lock_ahead_of_helper();
  return lent_.load(std::memory_order_relaxed) && lent_.exchange(false);
}

void Gate::take_back() {
  inside_.store(false, std::memory_order_release);
  lock_ahead_of_helper();
  lent_.store(false);
  inside_.store(true, std::memory_order_relaxed);
  mutex_.unlock();
}

Gate::Intrusion::Intrusion(Gate& gate) : gate_(gate) {
  gate.lock_ahead_of_helper();
  was_lent_ = gate.lent_.exchange(true);
  if (!gate.biased_) return;
  if (!was_lent_) fence_all_threads();
  while (gate.inside_.load(std::memory_order_acquire)) sched_yield();
}

Gate::Intrusion::~Intrusion() {
  gate_.lent_.store(was_lent_);
  gate_.mutex_.unlock();
}

bool Gate::try_borrow() {
  if (wanted() || !mutex_.try_lock()) {
    if (!biased_) lent_.store(true);
    return false;
  }
  const bool was_lent = lent_.exchange(true);
  if (!biased_) return true;
  if (!was_lent) fence_all_threads();
  if (!inside_.load(std::memory_order_acquire)) return true;
  mutex_.unlock();
  return false;
}

}  // namespace weft::engine
