// How callers and the helper thread take turns in a worker.
//
// Callers enter and leave. The helper borrows, and only tries: it never makes a caller wait longer
// than one of its passes. A gate is of one of two kinds:
// - shared: callers may come at the same time, and take a mutex.
// - biased: the program lets one caller in at a time (FI_THREAD_DOMAIN). That caller uses plain
//   loads and stores, because a locked instruction would wait for its last write to shared memory.
//   The helper pays for both with membarrier: it raises `lent_`, has every thread pass a barrier,
//   and then either sees `inside_` or knows that the next caller will see `lent_`.
// `lent_` stays up between the helper's passes, so the first caller back learns that it was away.
// It also stays up after a try that met a caller, so the next one learns that the helper came.
#pragma once

#include <atomic>
#include <mutex>

namespace weft::engine {

class Gate {
 public:
  explicit Gate(bool one_caller_at_a_time);

  // Returns true if the helper has come since the last caller, and at times if it has not.
  [[nodiscard]] bool enter() {
    if (!biased_) [[unlikely]]
      return enter_shared();
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!lent_.load(std::memory_order_acquire)) [[likely]]
      return false;
    take_back();
    return true;
  }

  void leave() {
    if (!biased_) [[unlikely]]
      return mutex_.unlock();
    inside_.store(false, std::memory_order_release);
  }

  // On true, a Loan must follow.
  bool try_borrow();

  class Loan {
   public:
    explicit Loan(Gate& gate) : lock_(gate.mutex_, std::adopt_lock) {}

   private:
    std::lock_guard<std::mutex> lock_;
  };

  // For control calls, which libfabric lets any thread make at any time: waits for its turn.
  class Intrusion {
   public:
    explicit Intrusion(Gate& gate);
    Intrusion(const Intrusion&) = delete;
    Intrusion& operator=(const Intrusion&) = delete;
    ~Intrusion();

   private:
    Gate& gate_;
    bool was_lent_;
  };

  bool biased() const { return biased_; }

  // Whether a caller waits for the borrower to finish.
  bool wanted() const { return waiting_.load(std::memory_order_relaxed) != 0; }

 private:
  [[gnu::noinline]] bool enter_shared();
  [[gnu::cold]] void take_back();
  void lock_ahead_of_helper();

  const bool biased_;
  std::atomic<bool> inside_ = false;
  std::atomic<bool> lent_ = false;  // in a biased gate, it changes only under the mutex
  std::atomic<int> waiting_ = 0;
  std::mutex mutex_;
};

}  // namespace weft::engine
