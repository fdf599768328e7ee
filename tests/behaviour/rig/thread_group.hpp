#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace weft::behaviour {

// Threads that are joined at the end of the scope. An exception in one fails the case.
// They drive no queues but those that they read or open.
class ThreadGroup {
 public:
  ~ThreadGroup();
  void start(std::function<void()> work);

 private:
  std::vector<std::thread> threads_;
};

}  // namespace weft::behaviour
