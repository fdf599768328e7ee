#include "memory/registration_cache.hpp"

#include <fmt/core.h>
#include <tsl/robin_map.h>

#include <atomic>
#include <cassert>
#include <cerrno>
#include <mutex>
#include <thread>
#include <tuple>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/list.hpp"
#include "base/log.hpp"
#include "memory/monitor.hpp"
#include "memory/range_index.hpp"

namespace weft::memory {
namespace {

Range range_to_register(const RegistrationRequest& request) {
  const bool as_asked = request.exact || request.bypass || request.allocation;
  return as_asked ? request.range : pages_of(request.range);
}

}  // namespace

bool is_shortage(int code) {
  return code == ENOMEM || code == EAGAIN || code == ENOSPC;
}

// It stands in the idle list, or in a list of those about to be destroyed, or in none.
struct RegistrationCache::Entry : ListNode<> {
  Entry(State& owner, const RegistrationRequest& request) : cache(owner), made_for(request) {
    made_for.range = range_to_register(request);
  }
  ~Entry() {
    deregister();
    if (watcher != nullptr) watcher->unsubscribe(made_for.range);
  }

  bool serves(const RegistrationRequest& request) const {
    return request.access == made_for.access && request.allocation == made_for.allocation &&
           request.exact == made_for.exact &&
           (request.exact ? made_for.range == request.range
                          : made_for.range.contains(request.range));
  }

  void deregister() {
    const std::lock_guard lock(deregistering);  // a second revoker waits for the first
    if (registration && !deregistered.exchange(true)) registration->deregister();
  }

  State& cache;
  RegistrationRequest made_for;
  size_t references = 1;  // this and `findable` are under the cache's lock
  bool findable = false;
  Monitor* watcher = nullptr;
  std::unique_ptr<Registration> registration;
  std::mutex deregistering;
  std::atomic<bool> deregistered;
};

class RegistrationCache::State {
 public:
  explicit State(Limits limits);
  ~State();

  bool inherited() const { return fork_generation_.inherited(); }
  const std::string& obstacle() const { return obstacle_; }

  Reference find(const RegistrationRequest& request);
  Reference add(const RegistrationRequest& request, const Registrar& registrar);
  Reference share(Entry& entry);
  void release(Entry& entry);
  void revoke(Entry& entry);
  void collect();
  bool evict(size_t bytes);
  Statistics statistics();

 private:
  // Holds the lock. What is retired meanwhile is deregistered afterwards, since that is slow.
  class Visit {
   public:
    explicit Visit(State& state) : state_(state) { state.mutex_.lock(); }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      List<Entry> unused;
      unused.splice(state_.unused_);
      state_.mutex_.unlock();
      while (Entry* entry = unused.pop_front()) delete entry;
    }

   private:
    State& state_;
  };

  std::unique_ptr<Registration> register_evicting(Range range, const Registrar& registrar);

  // These need the lock.
  Entry* look_up(const RegistrationRequest& request) const;
  bool keep(Entry& entry, Monitor::Cursor watched_since);
  void catch_up();
  void note_user();
  void retire(Entry& entry);
  template <class Predicate>
  size_t retire_overlapping(Range range, Predicate predicate);

  const Limits limits_;
  ForkGeneration fork_generation_;
  std::shared_ptr<Monitor> monitor_;
  std::string obstacle_;

  // Asking the kernel about calls under way costs many times a hit, so a cache that is not strict
  // starts only once the program has unmapped cached memory, or used it from several threads.
  std::atomic<Monitor::SyncLevel> doubt_;
  std::atomic<Monitor::Cursor> cursor_;

  std::mutex mutex_;
  std::thread::id first_user_;
  RangeIndex<Entry*> index_;
  tsl::robin_map<uintptr_t, Entry*, IntegerHash> latest_at_;  // a short cut past the index
  List<Entry> idle_;                                          // least recently used first
  List<Entry> unused_;
  Statistics statistics_;
};

RegistrationCache::State::State(Limits limits)
    : limits_(limits),
      doubt_(limits.strict ? Monitor::SyncLevel::kCallsUnderWay
                           : Monitor::SyncLevel::kFinishedCalls) {
  if (limits.count == 0 || limits.bytes == 0) {
    obstacle_ = "the registration cache is switched off";
    return;
  }
  try {
    monitor_ = Monitor::shared();
    cursor_ = monitor_->journal_end();
  } catch (const Error& error) {
    obstacle_ = error.what();
    log::warn("host memory will be registered anew for each transfer: {}", obstacle_);
  }
}

RegistrationCache::State::~State() {
  evict(SIZE_MAX);
  assert(statistics_.count == 0);
}

RegistrationCache::Reference RegistrationCache::State::find(const RegistrationRequest& request) {
  if (request.bypass || request.range.end <= request.range.begin || inherited()) return {};
  while (true) {
    const Monitor::SyncLevel doubt = doubt_.load();
    if (!request.allocation && !(monitor_ && monitor_->settle(doubt))) return {};
    const Visit visit(*this);
    catch_up();
    note_user();
    if (doubt != doubt_.load()) continue;  // it changes only once
    Entry* entry = look_up(request);
    if (entry == nullptr) return {};
    ++statistics_.hits;
    ++entry->references;
    entry->unlink();
    return Reference(*entry);
  }
}

RegistrationCache::Entry* RegistrationCache::State::look_up(
    const RegistrationRequest& request) const {
  const auto latest = latest_at_.find(range_to_register(request).begin);
  if (latest != latest_at_.end() && latest->second->serves(request)) return latest->second;
  Entry* found = nullptr;
  index_.any_overlapping({request.range.begin, request.range.begin + 1}, [&](Entry* entry) {
    if (entry->serves(request)) found = entry;
    return found != nullptr;
  });
  return found;
}

// An entry never grows to take in its neighbours. MADV_DONTNEED is reported before it acts, so
// registering pages that the caller does not own could pin those that are about to go.
RegistrationCache::Reference RegistrationCache::State::add(const RegistrationRequest& request,
                                                           const Registrar& registrar) {
  if (inherited()) throw Error(EBADF, "a forked child cannot register with its parent's device");
  const Range range = range_to_register(request);
  if (request.range.end <= request.range.begin || range.end < request.range.end) {
    throw Error(EINVAL, fmt::format("cannot register {} bytes at {}", request.range.size(),
                                    request.range.address()));
  }
  auto entry = std::make_unique<Entry>(*this, request);
  const bool fits = !request.bypass && limits_.count != 0 && range.size() <= limits_.bytes;
  const Monitor::Cursor watched_since = monitor_ ? monitor_->journal_end() : 0;
  if (fits && !request.allocation && monitor_ && monitor_->subscribe(range) == 0) {
    entry->watcher = monitor_.get();
  }
  entry->registration = register_evicting(range, registrar);

  const Visit visit(*this);
  const bool checkable = request.allocation || entry->watcher != nullptr;
  if (!(fits && checkable && keep(*entry, watched_since))) ++statistics_.uncached;
  ++statistics_.misses;
  return Reference(*entry.release());
}

std::unique_ptr<Registration> RegistrationCache::State::register_evicting(
    Range range, const Registrar& registrar) {
  for (size_t wanted = range.size();; wanted = wanted > SIZE_MAX / 2 ? SIZE_MAX : wanted * 2) {
    try {
      return registrar(range);
    } catch (const Error& error) {
      if (!is_shortage(error.code()) || wanted == SIZE_MAX || !evict(wanted)) throw;
    }
  }
}

bool RegistrationCache::State::keep(Entry& entry, Monitor::Cursor watched_since) {
  const Range range = entry.made_for.range;
  catch_up();
  // A change during the registration is behind the cursor by now, and would be missed.
  while (entry.watcher != nullptr) {
    const std::optional<Range> change = monitor_->next_change(watched_since);
    if (!change) break;
    if (change->overlaps(range)) return false;
  }
  retire_overlapping(range, [&](const Entry& other) {
    return other.made_for.allocation && other.made_for.allocation != entry.made_for.allocation;
  });
  retire_overlapping(range, [&](const Entry& other) { return entry.serves(other.made_for); });

  while (statistics_.count >= limits_.count || range.size() > limits_.bytes - statistics_.bytes) {
    if (idle_.empty()) return false;
    retire(idle_.front());
  }
  try {
    index_.insert(range, &entry);
    latest_at_[range.begin] = &entry;
  } catch (const std::bad_alloc&) {
    index_.erase(range, &entry);
    return false;
  }
  ++statistics_.count;
  statistics_.bytes += range.size();
  entry.findable = true;
  return true;
}

void RegistrationCache::State::catch_up() {
  Monitor::Cursor cursor = cursor_.load();
  if (!monitor_ || cursor == monitor_->journal_end()) return;
  while (const std::optional<Range> change = monitor_->next_change(cursor)) {
    const size_t retired =
        retire_overlapping(*change, [](const Entry& entry) { return entry.watcher != nullptr; });
    if (retired != 0) doubt_ = Monitor::SyncLevel::kCallsUnderWay;
  }
  cursor_ = cursor;
}

void RegistrationCache::State::note_user() {
  const std::thread::id user = std::this_thread::get_id();
  if (first_user_ == std::thread::id()) first_user_ = user;
  if (first_user_ != user) doubt_ = Monitor::SyncLevel::kCallsUnderWay;
}

// It allocates nothing, so that a lack of memory cannot leave a stale entry behind.
template <class Predicate>
size_t RegistrationCache::State::retire_overlapping(Range range, Predicate predicate) {
  List<Entry> chosen;
  index_.any_overlapping(range, [&](Entry* entry) {
    if (!predicate(*entry)) return false;
    entry->unlink();
    chosen.push_back(*entry);
    return false;
  });
  size_t count = 0;
  for (; Entry* entry = chosen.pop_front(); ++count) retire(*entry);
  return count;
}

void RegistrationCache::State::retire(Entry& entry) {
  if (!std::exchange(entry.findable, false)) return;
  const Range range = entry.made_for.range;
  index_.erase(range, &entry);
  const auto latest = latest_at_.find(range.begin);
  if (latest != latest_at_.end() && latest->second == &entry) latest_at_.erase(latest);
  --statistics_.count;
  statistics_.bytes -= range.size();
  entry.unlink();
  if (entry.references == 0) unused_.push_back(entry);
}

bool RegistrationCache::State::evict(size_t bytes) {
  const Visit visit(*this);
  const size_t before = statistics_.bytes;
  catch_up();
  while (!idle_.empty() && before - statistics_.bytes < bytes) retire(idle_.front());
  return !unused_.empty();
}

void RegistrationCache::State::collect() {
  if (!monitor_ || !monitor_->settle(Monitor::SyncLevel::kFinishedCalls)) return;
  if (cursor_.load() == monitor_->journal_end()) return;
  const Visit visit(*this);
  catch_up();
}

RegistrationCache::Reference RegistrationCache::State::share(Entry& entry) {
  if (inherited()) return Reference(entry);
  const Visit visit(*this);
  ++entry.references;
  return Reference(entry);
}

void RegistrationCache::State::release(Entry& entry) {
  if (inherited()) return;
  const Visit visit(*this);
  if (--entry.references == 0) (entry.findable ? idle_ : unused_).push_back(entry);
}

void RegistrationCache::State::revoke(Entry& entry) {
  if (inherited()) return;
  {
    const Visit visit(*this);
    retire(entry);
  }
  entry.deregister();
}

RegistrationCache::Statistics RegistrationCache::State::statistics() {
  if (inherited()) return {};
  collect();
  const Visit visit(*this);
  return statistics_;
}

RegistrationCache::Reference::Reference(Entry& entry)
    : entry_(&entry), registration_(entry.registration.get()) {}

Range RegistrationCache::Reference::range() const {
  return entry_->made_for.range;
}

RegistrationCache::Reference RegistrationCache::Reference::share() const {
  return entry_ == nullptr ? Reference() : entry_->cache.share(*entry_);
}

void RegistrationCache::Reference::revoke() noexcept {
  if (entry_ != nullptr) entry_->cache.revoke(*entry_);
  reset();
}

bool RegistrationCache::Reference::revoked() const {
  return entry_ != nullptr && entry_->deregistered.load();
}

void RegistrationCache::Reference::release(Entry& entry) noexcept {
  entry.cache.release(entry);
}

RegistrationCache::RegistrationCache(Limits limits) : state_(std::make_unique<State>(limits)) {}

RegistrationCache::~RegistrationCache() {
  if (state_->inherited()) std::ignore = state_.release();  // the registrations are the parent's
}

RegistrationCache::Reference RegistrationCache::find(const RegistrationRequest& request) {
  return state_->find(request);
}

RegistrationCache::Reference RegistrationCache::add(const RegistrationRequest& request,
                                                    const Registrar& registrar) {
  return state_->add(request, registrar);
}

void RegistrationCache::collect() {
  state_->collect();
}

bool RegistrationCache::flush() {
  return !state_->inherited() && state_->evict(SIZE_MAX);
}

RegistrationCache::Statistics RegistrationCache::statistics() const {
  return state_->statistics();
}

const std::string& RegistrationCache::obstacle() const {
  return state_->obstacle();
}

}  // namespace weft::memory
