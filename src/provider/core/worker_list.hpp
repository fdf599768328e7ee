#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "engine/worker.hpp"
#include "provider/core/waitable.hpp"

namespace weft::provider {

// The workers that a control call must notify. Thread-safe.
class WorkerList {
 public:
  void add(Worker& worker) {
    const std::lock_guard lock(mutex_);
    workers_.push_back(&worker);
    for (Waitable* reader : readers_) reader->attach(worker);
  }

  void remove(Worker& worker) {
    const std::lock_guard lock(mutex_);
    if (std::erase(workers_, &worker) == 0) return;
    for (Waitable* reader : readers_) reader->detach(worker);
  }

  // A reader progresses every worker of the list, now and later. It may be added repeatedly.
  void add_reader(Waitable& reader) {
    const std::lock_guard lock(mutex_);
    readers_.push_back(&reader);
    for (Worker* worker : workers_) reader.attach(*worker);
  }

  void remove_reader(Waitable& reader) {
    const std::lock_guard lock(mutex_);
    readers_.erase(std::ranges::find(readers_, &reader));
    for (Worker* worker : workers_) reader.detach(*worker);
  }

  template <class Change>
  void for_each_locked(Change change) {
    const std::lock_guard lock(mutex_);
    for (Worker* worker : workers_) {
      const ControlLock locked(worker->lock());
      change(*worker);
    }
  }

 private:
  std::mutex mutex_;
  std::vector<Worker*> workers_;
  std::vector<Waitable*> readers_;
};

}  // namespace weft::provider
