#include "behaviour/rig/thread_group.hpp"

#include <gtest/gtest.h>

namespace weft::behaviour {

ThreadGroup::~ThreadGroup() {
  for (std::thread& thread : threads_) thread.join();
}

void ThreadGroup::start(std::function<void()> work) {
  threads_.emplace_back([task = std::move(work)] {
    try {
      task();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  });
}

}  // namespace weft::behaviour
