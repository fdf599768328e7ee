#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace weft {

// Blocks every signal on this thread for a scope. Threads started meanwhile inherit the mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// Blocks SIGPIPE on this thread for a scope, around a write that cannot be told not to raise it.
class SigpipeBlocked {
 public:
  SigpipeBlocked() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    sigset_t set;
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &set);
    was_blocked_ = sigismember(&set, SIGPIPE) == 1;
    was_pending_ = was_blocked_ && sigpending(&set) == 0 && sigismember(&set, SIGPIPE) == 1;
  }
  SigpipeBlocked(const SigpipeBlocked&) = delete;
  SigpipeBlocked& operator=(const SigpipeBlocked&) = delete;
  ~SigpipeBlocked() {
    if (!was_blocked_) pthread_sigmask(SIG_UNBLOCK, &sigpipe_, nullptr);
  }

  // Takes the signal that the write may have raised. sigtimedwait is a cancellation point.
  void discard() const {
    const timespec no_wait{};
    if (!was_pending_) syscall(SYS_rt_sigtimedwait, &sigpipe_, nullptr, &no_wait, _NSIG / 8);
  }

 private:
  sigset_t sigpipe_{};
  bool was_blocked_;
  bool was_pending_;
};

}  // namespace weft
