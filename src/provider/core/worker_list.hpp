#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "engine/worker.hpp"
#include "provider/core/waitable.hpp"

namespace weft::provider {

// The workers that a control call has to tell of a change. Thread-safe.
class WorkerList {
 public:
  void add(engine::Worker& worker) {
    const std::lock_guard lock(mutex_);
    workers_.push_back(&worker);
    for (Waitable* observer : observers_) observer->attach(worker);
  }

  void remove(engine::Worker& worker) {
    const std::lock_guard lock(mutex_);
    if (std::erase(workers_, &worker) == 0) return;
    for (Waitable* observer : observers_) observer->detach(worker);
  }

  // An observer progresses every worker of the list, now and later. It may be added repeatedly.
  void add_observer(Waitable& observer) {
    const std::lock_guard lock(mutex_);
    observers_.push_back(&observer);
    for (engine::Worker* worker : workers_) observer.attach(*worker);
  }

  void remove_observer(Waitable& observer) {
    const std::lock_guard lock(mutex_);
    observers_.erase(std::find(observers_.begin(), observers_.end(), &observer));
    for (engine::Worker* worker : workers_) observer.detach(*worker);
  }

  template <class Change>
  void tell_each(Change change) {
    const std::lock_guard lock(mutex_);
    for (engine::Worker* worker : workers_) {
      const engine::ControlLock locked(worker->lock());
      change(*worker);
    }
  }

 private:
  std::mutex mutex_;
  std::vector<engine::Worker*> workers_;
  std::vector<Waitable*> observers_;
};

}  // namespace weft::provider
