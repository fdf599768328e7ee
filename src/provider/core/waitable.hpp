#pragma once

#include <rdma/fi_eq.h>

#include <memory>
#include <mutex>
#include <vector>

#include "engine/worker.hpp"
#include "provider/core/fabric.hpp"
#include "provider/core/wait_object.hpp"

namespace weft::provider {

using engine::ControlLock;
using engine::Worker;

class WaitSet;

// A queue or counter: reading it progresses the workers bound to it, and a thread can sleep on it.
class Waitable {
 public:
  // Reference-counted. Returns the stream to which the worker writes its completions for this
  // object.
  engine::CompletionStream& attach(Worker& worker);
  void detach(Worker& worker);

  // Makes progress, and says whether the caller has something to read.
  virtual bool is_ready() = 0;

  // False if a worker has work already.
  bool prepare_to_sleep();

  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;
  // Null for FI_WAIT_NONE.
  WaitObject* wait_object() const { return wait_object_; }

 protected:
  // A worker that is gone leaves its unread completions behind.
  struct Source {
    Worker* worker;
    unsigned bindings = 0;
    engine::CompletionStream stream;
  };

  // Throws Error for a wait object that is not offered.
  Waitable(fi_wait_obj kind, fid_wait* set, bool one_caller_at_a_time);
  ~Waitable() = default;

  // The derived class calls these last when it is made, and first when it is destroyed.
  void join_wait_set();
  void leave_wait_set();

  // Returns whether anything moved.
  bool progress();

  template <class Attempt>
  bool wait(Time deadline, Attempt attempt) {
    return wait_object_->wait(deadline, attempt, [this] { return prepare_to_sleep(); });
  }

  std::vector<std::unique_ptr<Source>> sources_;
  engine::BiasedLock lock_;  // guards sources_

 private:
  fi_wait_obj kind_;
  WaitSet* set_ = nullptr;
  std::unique_ptr<WaitObject> own_wait_object_;
  WaitObject* wait_object_ = nullptr;
};

// The members of a wait set share its wait object.
class WaitSet final : public Object<WaitSet, fid_wait> {
 public:
  WaitSet(Fabric& fabric, const fi_wait_attr& attr);

  int control(int command, void* argument);

  void add(Waitable& member);
  void remove(Waitable& member);

  WaitObject& wait_object() { return wait_object_; }
  bool is_ready();
  bool prepare_to_sleep();

 private:
  int wait(int milliseconds);

  static fi_ops_wait ops_;

  Ref<Fabric> fabric_;
  fi_wait_obj kind_;
  WaitObject wait_object_;
  std::mutex mutex_;
  std::vector<Waitable*> members_;
};

}  // namespace weft::provider
