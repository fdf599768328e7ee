#include "provider/core/waitable.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "engine/worker.hpp"
#include "provider/core/event_queue.hpp"
#include "provider/cq/completion_queue.hpp"
#include "provider/cq/counter.hpp"
#include "provider/cq/poll.hpp"

namespace weft::provider {

fi_wait_obj check_wait_object(const fi_wait_obj& asked) {
  switch (load<unsigned>(&asked)) {
    case FI_WAIT_UNSPEC:
    case FI_WAIT_FD:
      return FI_WAIT_FD;
    case FI_WAIT_YIELD:
      return FI_WAIT_YIELD;
    case FI_WAIT_MUTEX_COND:
    case FI_WAIT_POLLFD:
      throw Error(FI_ENOSYS, "of the native wait objects, only FI_WAIT_FD is offered");
    default:
      throw Error(FI_EINVAL, "that wait object does not apply here");
  }
}

int control_sleeper(const Sleeper* sleeper, fi_wait_obj kind, int command, void* argument) {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    store(argument, kind);
    return 0;
  }
  if (sleeper == nullptr || kind == FI_WAIT_YIELD) return -FI_ENODATA;
  store(argument, sleeper->fd());
  return 0;
}

Waitable* Waitable::of(const struct fid* handle) {
  if (Waitable* queue = CompletionQueue::from(handle)) return queue;
  if (Waitable* counter = Counter::from(handle)) return counter;
  return EventQueue::from(handle);
}

Waitable::Waitable(fi_wait_obj kind, fid_wait* set, bool one_caller_at_a_time)
    : lock_(one_caller_at_a_time), kind_(kind) {
  if (kind == FI_WAIT_SET) {
    set_ = set == nullptr ? nullptr : WaitSet::from(&set->fid);
    if (set_ == nullptr) throw Error(FI_EINVAL, "FI_WAIT_SET needs one of Weft's wait sets");
    sleeper_ = &set_->sleeper();
  } else if (kind != FI_WAIT_NONE) {
    kind_ = check_wait_object(kind);
    own_sleeper_ = std::make_unique<Sleeper>();
    sleeper_ = own_sleeper_.get();
  }
}

Waitable::~Waitable() = default;

void Waitable::join_wait_set() {
  if (set_ != nullptr) set_->add(*this);
}

void Waitable::leave_wait_set() {
  if (set_ != nullptr) set_->remove(*this);
}

int Waitable::control_waiting(int command, void* argument) const {
  return control_sleeper(sleeper_, kind_, command, argument);
}

engine::CompletionStream& Waitable::attach(engine::Worker& worker) {
  const engine::ControlLock locked(lock_);
  std::erase_if(sources_, [](const auto& source) {
    return source->worker == nullptr && source->stream.empty();
  });
  auto found = std::find_if(sources_.begin(), sources_.end(),
                            [&](const auto& source) { return source->worker == &worker; });
  if (found == sources_.end()) {
    auto source = std::make_unique<Source>();
    source->worker = &worker;
    sources_.reserve(sources_.size() + 1);
    if (sleeper_ != nullptr) {
      source->stream.wakeup = &sleeper_->wakeup();
      sleeper_->watch(worker.wait_fd());
    }
    found = sources_.insert(sources_.end(), std::move(source));
  }
  ++(*found)->bindings;
  return (*found)->stream;
}

void Waitable::detach(engine::Worker& worker) {
  const engine::ControlLock locked(lock_);
  const auto found = std::find_if(sources_.begin(), sources_.end(),
                                  [&](const auto& source) { return source->worker == &worker; });
  if (found == sources_.end()) return;  // its attach ran out of memory
  Source& source = **found;
  if (--source.bindings != 0) return;
  if (sleeper_ != nullptr) sleeper_->unwatch(worker.wait_fd());
  source.worker = nullptr;
  if (source.stream.empty()) sources_.erase(found);
}

bool Waitable::progress() {
  const std::lock_guard reading(lock_);
  bool moved = false;
  for (const auto& source : sources_) {
    if (source->worker == nullptr) continue;
    const engine::Worker::DataPathLock locked(*source->worker);
    moved |= source->worker->progress();
  }
  return moved;
}

bool Waitable::prepare_to_sleep() {
  const std::lock_guard reading(lock_);
  return std::all_of(sources_.begin(), sources_.end(), [](const auto& source) {
    if (source->worker == nullptr) return true;
    const engine::Worker::DataPathLock locked(*source->worker);
    source->worker->expect_sleepers();
    return source->worker->prepare_to_sleep();
  });
}

}  // namespace weft::provider
