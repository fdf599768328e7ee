// The worker's lock, which is nearly free for a caller that has the worker to itself.
//
// Data calls use lock and unlock, control calls a ControlLock, and the progress thread a
// BackgroundLock. The lock has one of two modes:
// - shared: callers may come at the same time, and take a mutex.
// - biased: the program makes one data call at a time (FI_THREAD_DOMAIN). That call uses plain
//   loads and stores, because a locked instruction would wait for its last write to shared memory.
//   Other threads pay with membarrier: they set `revoked_`, have every thread pass a barrier, and
//   then either see `inside_` or know that the next caller will see `revoked_`.
// The progress thread leaves `revoked_` set, even after a failed try, so that the next caller
// learns of it.
#pragma once

#include <atomic>
#include <mutex>

namespace weft::engine {

class BiasedLock {
 public:
  explicit BiasedLock(bool one_caller_at_a_time);

  // Returns true if the progress thread has come since the last caller, and at times if it has not.
  bool lock() {
    if (!biased_) [[unlikely]]
      return lock_shared();
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!revoked_.load(std::memory_order_acquire)) [[likely]]
      return false;
    restore_bias();
    return true;
  }

  void unlock() {
    if (!biased_) [[unlikely]]
      return mutex_.unlock();
    inside_.store(false, std::memory_order_release);
  }

  bool biased() const { return biased_; }
  bool has_waiters() const { return waiters_.load(std::memory_order_relaxed) != 0; }

 private:
  friend class ControlLock;
  friend class BackgroundLock;

  [[gnu::noinline]] bool lock_shared();
  [[gnu::cold]] void restore_bias();
  void lock_with_priority();

  const bool biased_;
  std::atomic<bool> inside_ = false;
  std::atomic<bool> revoked_ = false;  // in a biased lock, changes only under the mutex
  std::atomic<int> waiters_ = 0;
  std::mutex mutex_;
};

// For control calls, which libfabric lets any thread make at any time. Blocks.
class ControlLock {
 public:
  explicit ControlLock(BiasedLock& lock);
  ControlLock(const ControlLock&) = delete;
  ControlLock& operator=(const ControlLock&) = delete;
  ~ControlLock();

 private:
  BiasedLock& lock_;
  bool was_revoked_;
};

// For the progress thread. Only tries, and gives way to callers that wait.
class BackgroundLock {
 public:
  explicit BackgroundLock(BiasedLock& lock);
  explicit operator bool() const { return held_.owns_lock(); }

 private:
  std::unique_lock<std::mutex> held_;
};

}  // namespace weft::engine
