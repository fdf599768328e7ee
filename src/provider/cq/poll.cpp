#include "provider/cq/poll.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "provider/core/domain.hpp"
#include "provider/cq/completion_queue.hpp"
#include "provider/cq/counter.hpp"

namespace weft::provider {

constinit fi_ops_wait WaitSet::ops_{.size = sizeof(fi_ops_wait), .wait = kSlot<&WaitSet::wait>};

WaitSet::WaitSet(Fabric& fabric, const fi_wait_attr& attr)
    : Object(FI_CLASS_WAIT, nullptr), fabric_(fabric), kind_(check_wait_object(attr.wait_obj)) {
  ops = &ops_;
  if (attr.flags != 0) throw Error(FI_EINVAL, "a wait set takes no flags");
}

void WaitSet::add(Waitable& member) {
  const std::lock_guard lock(mutex_);
  members_.push_back(&member);
  ++dependants;
}

void WaitSet::remove(Waitable& member) {
  const std::lock_guard lock(mutex_);
  dependants -= std::erase(members_, &member);
}

bool WaitSet::has_news() {
  const std::lock_guard lock(mutex_);
  return std::any_of(members_.begin(), members_.end(),
                     [](Waitable* member) { return member->has_news(); });
}

bool WaitSet::prepare_to_sleep() {
  const std::lock_guard lock(mutex_);
  return std::all_of(members_.begin(), members_.end(),
                     [](Waitable* member) { return member->prepare_to_sleep(); });
}

int WaitSet::wait(int milliseconds) {
  const Time deadline = deadline_in(milliseconds);
  const bool news = sleeper_.wait(
      deadline, [this] { return has_news(); }, [this] { return prepare_to_sleep(); });
  if (news) return 0;
  return Clock::now() < deadline ? -FI_EAGAIN : -FI_ETIMEDOUT;
}

struct PollSet::Member {
  struct fid* handle;
  Use<CompletionQueue> queue;
  Use<Counter> counter;

  bool has_news() const { return queue ? queue->poll() : counter->poll(); }
};

constinit fi_ops_poll PollSet::ops_{.size = sizeof(fi_ops_poll),
                                    .poll = kSlot<&PollSet::poll>,
                                    .poll_add = kSlot<&PollSet::add>,
                                    .poll_del = kSlot<&PollSet::remove>};

PollSet::PollSet(Domain& domain) : Object(FI_CLASS_POLL, nullptr), domain_(domain) {
  ops = &ops_;
}

PollSet::~PollSet() = default;

int PollSet::poll(void** contexts, int count) {
  if (count < 0 || (contexts == nullptr && count != 0)) return -FI_EINVAL;
  int found = 0;
  {
    const std::lock_guard lock(mutex_);
    for (const Member& member : members_) {
      if (found < count && member.has_news()) {
        contexts[found++] = member.handle->context;
      }
    }
    // With too little room, each member still gets its turn.
    if (found != 0 && found == count) {
      std::rotate(members_.begin(), members_.begin() + 1, members_.end());
    }
  }
  engine::back_off(found != 0);
  return found;
}

int PollSet::add(struct fid* member, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  Member entry{member};
  if (CompletionQueue* queue = CompletionQueue::from(member)) entry.queue = Use(*queue);
  if (Counter* counter = Counter::from(member)) entry.counter = Use(*counter);
  if (!entry.queue && !entry.counter) return -FI_EINVAL;
  const std::lock_guard lock(mutex_);
  if (std::any_of(members_.begin(), members_.end(),
                  [&](const Member& other) { return other.handle == member; })) {
    return -FI_EALREADY;
  }
  members_.push_back(std::move(entry));
  return 0;
}

int PollSet::remove(struct fid* member, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  const std::lock_guard lock(mutex_);
  const size_t removed =
      std::erase_if(members_, [&](const Member& other) { return other.handle == member; });
  return removed != 0 ? 0 : -FI_EINVAL;
}

int try_wait(std::span<struct fid* const> fids) {
  // All are armed before any is looked at, because several may share a wake-up.
  for (const struct fid* handle : fids) {
    WaitSet* set = WaitSet::from(handle);
    const Waitable* single = Waitable::of(handle);
    Sleeper* sleeper = set != nullptr      ? &set->sleeper()
                       : single != nullptr ? single->sleeper()
                                           : nullptr;
    if (sleeper == nullptr) throw Error(FI_EINVAL, "fi_trywait: an object has no wait object");
    sleeper->arm();
  }
  const auto is_quiet = [](auto& object) {
    return !object.has_news() && object.prepare_to_sleep();
  };
  for (const struct fid* handle : fids) {
    WaitSet* set = WaitSet::from(handle);
    if (!(set != nullptr ? is_quiet(*set) : is_quiet(*Waitable::of(handle)))) return -FI_EAGAIN;
  }
  return 0;
}

}  // namespace weft::provider
