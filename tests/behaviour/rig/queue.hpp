// Completion queues, and waiting.
//
// Every wait drives all the queues that the waiting thread opened, so one thread can play both
// ends of a transfer. A wait that times out throws, which fails the case.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_eq.h>

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <string>

namespace weft::behaviour {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::milliseconds kWaitTimeout = 60s;
inline constexpr int kWaitTimeoutMs = kWaitTimeout.count();

// How long a case watches for something that must not happen.
inline constexpr std::chrono::milliseconds kShortWait = 10ms;

// Throws if `result` is a libfabric error.
void check(ssize_t result, const char* call);

void drive_queues();
void drive_for(Clock::duration time);
void wait_until(const char* what, const std::function<bool()>& done,
                Clock::duration timeout = kWaitTimeout);

// Repeats `call` while it returns -FI_EAGAIN, and throws if it then fails.
void post(const std::function<ssize_t()>& call);

// An operation's context is just a number: Weft asks for neither FI_CONTEXT nor FI_CONTEXT2.
inline void* context(uintptr_t id) {
  return reinterpret_cast<void*>(id);
}

// A CQ entry or error entry.
struct Completion {
  uintptr_t id = 0;
  uint64_t flags = 0;
  size_t size = 0;
  void* buffer = nullptr;
  uint64_t data = 0;
  uint64_t tag = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  int error = 0;
  size_t overflow = 0;
  std::string text;  // from fi_cq_strerror

  testing::AssertionResult mentions(const std::string& words) const;
};

class Queue {
 public:
  explicit Queue(fid_cq* opened);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  std::optional<Completion> poll();
  Completion next(Clock::duration timeout = kWaitTimeout);

  // Entries that come before the one with this id are kept for later calls.
  Completion take(uintptr_t id);

  // The next entry, which must be of that kind.
  Completion success();
  Completion failure();
  void successes(size_t count);

  testing::AssertionResult stays_empty(Clock::duration time = kShortWait);

  fid_cq* const cq;

 private:
  std::optional<Completion> read();

  std::deque<Completion> kept_;
};

}  // namespace weft::behaviour
