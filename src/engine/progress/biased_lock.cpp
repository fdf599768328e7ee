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
  // A sandbox entered since the lock was made may deny the call. A pause drains stores too.
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) usleep(1000);
}

}  // namespace

// Where a sandbox denies membarrier, no lock is biased.
BiasedLock::BiasedLock(bool one_caller_at_a_time)
    : biased_(one_caller_at_a_time && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void BiasedLock::lock_with_priority() {
  if (mutex_.try_lock()) return;
  ++waiters_;
  mutex_.lock();
  --waiters_;
}

bool BiasedLock::lock_shared() {
  lock_with_priority();
  return revoked_.load(std::memory_order_relaxed) && revoked_.exchange(false);
}

void BiasedLock::restore_bias() {
  inside_.store(false, std::memory_order_release);
  lock_with_priority();
  revoked_.store(false);
  inside_.store(true, std::memory_order_relaxed);
  mutex_.unlock();
}

ControlLock::ControlLock(BiasedLock& lock) : lock_(lock) {
  lock.lock_with_priority();
  was_revoked_ = lock.revoked_.exchange(true);
  if (!lock.biased_) return;
  if (!was_revoked_) fence_all_threads();
  while (lock.inside_.load(std::memory_order_acquire)) sched_yield();
}

ControlLock::~ControlLock() {
  lock_.revoked_.store(was_revoked_);
  lock_.mutex_.unlock();
}

BackgroundLock::BackgroundLock(BiasedLock& lock) : held_(lock.mutex_, std::defer_lock) {
  if (lock.has_waiters() || !held_.try_lock()) {
    if (!lock.biased_) lock.revoked_.store(true);
    return;
  }
  const bool was_revoked = lock.revoked_.exchange(true);
  if (!lock.biased_) return;
  if (!was_revoked) fence_all_threads();
  if (lock.inside_.load(std::memory_order_acquire)) held_.unlock();
}

}  // namespace weft::engine
