// A domain's one thread: it progresses the workers whose callers are away.
//
// While a caller polls, the helper sleeps on the worker's watchdog. When that goes off it adopts
// the worker: borrows its gate, progresses it, and sleeps on its descriptor. The first caller back
// feeds the watchdog and wakes the helper.
#pragma once

#include <poll.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "base/poller.hpp"

namespace weft::engine {

class Worker;

class Helper {
 public:
  Helper() = default;
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { stop(); }

  // The first worker starts the thread. Throws. Neither is called from inside a worker's gate.
  void add(Worker& worker);
  void remove(Worker& worker);

  void wake() const { bell_.signal(); }

  // For the end of the process: lets every worker leave, though other threads may still be calling.
  // False if the thread does not answer, and then it cannot be stopped either.
  bool drain_at_exit(Time deadline);

  static bool is_calling_thread();

  void stop();

 private:
  struct Ward {
    Worker* worker;
    Time retry_at;  // after finding a caller inside
    Duration retry_wait{};
    bool adopted = false;
    bool has_work = false;
  };

  std::unique_lock<std::mutex> visit();
  std::unique_lock<std::mutex> visit_by(Time deadline);
  void run();
  Time look_after_wards();
  bool has_news(int fd) const;
  static void serve(Ward& ward, Time now);

  std::mutex mutex_;  // held by the thread except while it sleeps
  std::vector<Ward> wards_;
  std::vector<pollfd> watched_;  // the thread's alone
  bool stopping_ = false;
  std::atomic<int> visitors_ = 0;  // threads that wait for the mutex
  EventFd bell_;
  std::thread thread_;
};

}  // namespace weft::engine
