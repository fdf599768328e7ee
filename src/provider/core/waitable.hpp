#pragma once

#include <rdma/fi_eq.h>

#include <memory>
#include <vector>

#include "engine/core/completion.hpp"
#include "engine/progress/biased_lock.hpp"
#include "provider/core/wait_object.hpp"

namespace weft::engine {
class Worker;
}

namespace weft::provider {

class WaitSet;

// What queues and counters have in common: reading one progresses the workers bound to it, and it
// can be slept on.
class Waitable {
 public:
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;

  // Null unless the fid is one of our queues or counters.
  static Waitable* of(const struct fid* handle);

  // Counted. The stream is where the worker writes its completions for this object.
  engine::CompletionStream& attach(engine::Worker& worker);
  void detach(engine::Worker& worker);

  // Makes progress, and says whether the caller has something to read.
  virtual bool has_news() = 0;

  // False if a worker has work already.
  bool prepare_to_sleep();

  // Null for FI_WAIT_NONE.
  Sleeper* sleeper() const { return sleeper_; }

 protected:
  // A worker that is gone leaves its unread completions behind.
  struct Source {
    engine::Worker* worker;
    unsigned bindings = 0;
    engine::CompletionStream stream;
  };

  // Throws Error for a wait object that is not offered.
  Waitable(fi_wait_obj kind, fid_wait* set, bool one_caller_at_a_time);
  ~Waitable();

  // The derived class calls these last when it is made, and first when it is destroyed.
  void join_wait_set();
  void leave_wait_set();

  // FI_GETWAIT and FI_GETWAITOBJ.
  int control_waiting(int command, void* argument) const;

  // Returns whether anything moved.
  bool progress();

  template <class Attempt>
  bool wait(Time deadline, Attempt attempt) {
    return sleeper_->wait(deadline, attempt, [this] { return prepare_to_sleep(); });
  }

  std::vector<std::unique_ptr<Source>> sources_;
  engine::BiasedLock lock_;  // guards that list

 private:
  fi_wait_obj kind_;
  WaitSet* set_ = nullptr;
  std::unique_ptr<Sleeper> own_sleeper_;
  Sleeper* sleeper_ = nullptr;
};

// Throws Error unless a sleeper can stand in for this kind of wait object.
fi_wait_obj check_wait_object(const fi_wait_obj& asked);

// FI_GETWAIT and FI_GETWAITOBJ, for a kind that check_wait_object gave.
int control_sleeper(const Sleeper* sleeper, fi_wait_obj kind, int command, void* argument);

}  // namespace weft::provider
