#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "ompi/osc/window.hpp"

namespace weft::ompi {

// A window's synchronization calls. Each throws MpiError if it does not fit the open epochs.
class Epochs {
 public:
  explicit Epochs(Window& window) : window_(window), locks_(window.size()) {}

  // Before each access: takes the lock that MPI_Win_lock_all has put off.
  void begin_access(int rank) {
    if (lock_on(rank).load(std::memory_order_acquire) == Lock::kNone) access_unlocked(rank);
  }

  void fence(int assertions);
  void start(ompi_group_t& group, int assertions);
  void complete();
  void post(ompi_group_t& group, int assertions);
  void wait();
  bool test();

  void lock(int type, int rank, int assertions);
  void unlock(int rank);
  void lock_all(int assertions);
  void unlock_all();
  void flush(const int32_t& outstanding);

 private:
  enum class Lock : uint8_t { kNone, kUnchecked, kShared, kExclusive };

  std::atomic<Lock>& lock_on(int rank) { return locks_[static_cast<size_t>(rank)]; }
  bool passive() const { return value_of(locks_held_) != 0 || lock_on_all_ != Lock::kNone; }
  void access_unlocked(int rank);
  std::vector<int> ranks_of(ompi_group_t& group) const;
  void send_signal(int rank, int tag);
  void acquire(int rank, Lock kind);
  void release(int rank);

  Window& window_;
  std::atomic<bool> fenced_ = false;

  bool started_ = false;
  std::vector<int> access_group_;
  bool posted_ = false;
  std::vector<ompi_request_t*> completes_;  // the signals that the exposure epoch waits for

  std::vector<std::atomic<Lock>> locks_;  // by target
  int32_t locks_held_ = 0;                // by MPI_Win_lock
  Lock lock_on_all_ = Lock::kNone;
  std::mutex taken_mutex_;
  std::vector<int> taken_for_all_;
};

}  // namespace weft::ompi
