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

RegistrationCache::Limits RegistrationCache::Limits::from(const Settings& settings) {
  return {settings.mr_cache ? settings.mr_cache_max_count : 0, settings.mr_cache_max_size,
          settings.mr_cache_strict, settings.mr_cache_beside_gpus || !gpu_may_read_host_memory()};
}

// An entry is in the idle list, in a list of entries about to be destroyed, or in none.
struct RegistrationCache::Entry : ListNode<> {
  Entry(State& owner, const RegistrationRequest& request) : cache(owner), key(request) {
    key.range = range_to_register(request);
  }
  ~Entry() {
    deregister();
    if (watcher != nullptr) watcher->unsubscribe(key.range);
  }

  bool serves(const RegistrationRequest& request) const {
    return request.access == key.access && request.allocation == key.allocation &&
           request.exact == key.exact &&
           (request.exact ? key.range == request.range : key.range.contains(request.range));
  }

  void deregister() {
    const std::lock_guard lock(deregistering);  // a second revoker waits for the first
    if (registration && !deregistered.exchange(true)) registration->deregister();
  }

  State& cache;
  RegistrationRequest key;
  size_t references = 1;  // this and `cached` are under the cache's lock
  bool cached = false;
  Monitor* watcher = nullptr;
  std::unique_ptr<Registration> registration;
  std::mutex deregistering;
  std::atomic<bool> deregistered;
};

struct RegistrationCache::State {
  // Entries retired under the lock are deregistered after it is released, since that is slow.
  class Lock {
   public:
    explicit Lock(State& state) : state_(state) { state.mutex.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      List<Entry> retired;
      retired.splice(state_.unused);
      state_.mutex.unlock();
      while (Entry* entry = retired.pop_front()) delete entry;
    }

   private:
    State& state_;
  };

  explicit State(Limits chosen);
  ~State();

  bool inherited() const { return fork_generation.inherited(); }
  Reference find(const RegistrationRequest& request);
  Reference add(const RegistrationRequest& request, const Registrar& registrar);
  bool evict(size_t bytes);
  std::unique_ptr<Registration> register_evicting(Range range, const Registrar& registrar);

  // These need the lock.
  Entry* look_up(const RegistrationRequest& request) const;
  bool keep(Entry& entry, Monitor::Cursor watched_since);
  void apply_changes();
  void note_thread();
  void retire(Entry& entry);
  template <class Predicate>
  size_t retire_overlapping(Range range, Predicate predicate);

  const Limits limits;
  ForkGeneration fork_generation;
  std::shared_ptr<Monitor> monitor;
  std::string disabled_reason;

  // Asking the kernel about calls in progress costs many times a hit. Unless strict, the cache asks
  // only once the program has unmapped cached memory, or used the cache from several threads.
  std::atomic<Monitor::SyncLevel> sync_level;
  std::atomic<Monitor::Cursor> log_cursor;

  std::mutex mutex;
  std::thread::id first_thread;
  RangeIndex<Entry*> index;
  tsl::robin_map<uintptr_t, Entry*, IntegerHash> latest_at;  // a short cut past the index
  List<Entry> idle;                                          // least recently used first
  List<Entry> unused;
  Statistics statistics;
};

RegistrationCache::State::State(Limits chosen)
    : limits(chosen),
      sync_level(limits.strict ? Monitor::SyncLevel::kCallsInProgress
                               : Monitor::SyncLevel::kCompletedCalls) {
  if (limits.count == 0 || limits.bytes == 0) {
    disabled_reason = "the registration cache is switched off";
    return;
  }
  if (!limits.host_memory) {
    disabled_reason =
        "watching it would stop an NVIDIA GPU from reading it (see FI_WEFT_MR_CACHE=always)";
    log::warn("host memory will be registered anew for each transfer: {}", disabled_reason);
    return;
  }
  try {
    monitor = Monitor::shared();
    log_cursor = monitor->log_end();
  } catch (const Error& error) {
    disabled_reason = error.what();
    log::warn("host memory will be registered anew for each transfer: {}", disabled_reason);
  }
}

RegistrationCache::State::~State() {
  evict(SIZE_MAX);
  assert(statistics.count == 0);
}

RegistrationCache::Reference RegistrationCache::State::find(const RegistrationRequest& request) {
  if (request.bypass || request.range.end <= request.range.begin || inherited()) return {};
  while (true) {
    const Monitor::SyncLevel level = sync_level.load();
    if (!request.allocation && !(monitor && monitor->sync(level))) return {};
    const Lock lock(*this);
    apply_changes();
    note_thread();
    if (level != sync_level.load()) continue;  // the level changes only once
    Entry* entry = look_up(request);
    if (entry == nullptr) return {};
    ++statistics.hits;
    ++entry->references;
    entry->unlink();
    return Reference(*entry);
  }
}

RegistrationCache::Entry* RegistrationCache::State::look_up(
    const RegistrationRequest& request) const {
  const auto latest = latest_at.find(range_to_register(request).begin);
  if (latest != latest_at.end() && latest->second->serves(request)) return latest->second;
  Entry* found = nullptr;
  index.any_overlapping({request.range.begin, request.range.begin + 1}, [&](Entry* entry) {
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
  const bool fits = !request.bypass && limits.count != 0 && range.size() <= limits.bytes;
  const Monitor::Cursor watched_since = monitor ? monitor->log_end() : 0;
  if (fits && !request.allocation && monitor && monitor->subscribe(range) == 0) {
    entry->watcher = monitor.get();
  }
  entry->registration = register_evicting(range, registrar);

  const Lock lock(*this);
  const bool checkable = request.allocation || entry->watcher != nullptr;
  if (!(fits && checkable && keep(*entry, watched_since))) ++statistics.uncached;
  ++statistics.misses;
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
  const Range range = entry.key.range;
  apply_changes();
  // A change during the registration is behind the cursor by now, and would be missed.
  while (entry.watcher != nullptr) {
    const std::optional<Range> change = monitor->next_change(watched_since);
    if (!change) break;
    if (change->overlaps(range)) return false;
  }
  retire_overlapping(range, [&](const Entry& other) {
    return other.key.allocation && other.key.allocation != entry.key.allocation;
  });
  retire_overlapping(range, [&](const Entry& other) { return entry.serves(other.key); });

  while (statistics.count >= limits.count || range.size() > limits.bytes - statistics.bytes) {
    if (idle.empty()) return false;
    retire(idle.front());
  }
  try {
    index.insert(range, &entry);
    latest_at[range.begin] = &entry;
  } catch (const std::bad_alloc&) {
    index.erase(range, &entry);
    return false;
  }
  ++statistics.count;
  statistics.bytes += range.size();
  entry.cached = true;
  return true;
}

void RegistrationCache::State::apply_changes() {
  Monitor::Cursor cursor = log_cursor.load();
  if (!monitor || cursor == monitor->log_end()) return;
  while (const std::optional<Range> change = monitor->next_change(cursor)) {
    const size_t retired =
        retire_overlapping(*change, [](const Entry& entry) { return entry.watcher != nullptr; });
    if (retired != 0) sync_level = Monitor::SyncLevel::kCallsInProgress;
  }
  log_cursor = cursor;
}

void RegistrationCache::State::note_thread() {
  const std::thread::id thread = std::this_thread::get_id();
  if (first_thread == std::thread::id()) first_thread = thread;
  if (first_thread != thread) sync_level = Monitor::SyncLevel::kCallsInProgress;
}

// Allocates nothing, so that a lack of memory cannot leave a stale entry behind.
template <class Predicate>
size_t RegistrationCache::State::retire_overlapping(Range range, Predicate predicate) {
  List<Entry> chosen;
  index.any_overlapping(range, [&](Entry* entry) {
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
  if (!std::exchange(entry.cached, false)) return;
  const Range range = entry.key.range;
  index.erase(range, &entry);
  const auto latest = latest_at.find(range.begin);
  if (latest != latest_at.end() && latest->second == &entry) latest_at.erase(latest);
  --statistics.count;
  statistics.bytes -= range.size();
  entry.unlink();
  if (entry.references == 0) unused.push_back(entry);
}

bool RegistrationCache::State::evict(size_t bytes) {
  const Lock lock(*this);
  const size_t before = statistics.bytes;
  apply_changes();
  while (!idle.empty() && before - statistics.bytes < bytes) retire(idle.front());
  return !unused.empty();
}

RegistrationCache::Reference::Reference(Entry& entry)
    : entry_(&entry), registration_(entry.registration.get()) {}

Range RegistrationCache::Reference::range() const {
  return entry_->key.range;
}

RegistrationCache::Reference RegistrationCache::Reference::share() const {
  if (entry_ == nullptr) return {};
  if (!entry_->cache.inherited()) {
    const State::Lock lock(entry_->cache);
    ++entry_->references;
  }
  return Reference(*entry_);
}

void RegistrationCache::Reference::revoke() noexcept {
  if (entry_ != nullptr && !entry_->cache.inherited()) {
    {
      const State::Lock lock(entry_->cache);
      entry_->cache.retire(*entry_);
    }
    entry_->deregister();
  }
  reset();
}

bool RegistrationCache::Reference::revoked() const {
  return entry_ != nullptr && entry_->deregistered.load();
}

void RegistrationCache::Reference::release(Entry& entry) noexcept {
  State& cache = entry.cache;
  if (cache.inherited()) return;
  const State::Lock lock(cache);
  if (--entry.references == 0) (entry.cached ? cache.idle : cache.unused).push_back(entry);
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

void RegistrationCache::collect() const {
  const Monitor* monitor = state_->monitor.get();
  if (monitor == nullptr || !monitor->sync(Monitor::SyncLevel::kCompletedCalls)) return;
  if (state_->log_cursor.load() == monitor->log_end()) return;
  const State::Lock lock(*state_);
  state_->apply_changes();
}

bool RegistrationCache::flush() {
  return !state_->inherited() && state_->evict(SIZE_MAX);
}

RegistrationCache::Statistics RegistrationCache::statistics() const {
  if (state_->inherited()) return {};
  collect();
  const State::Lock lock(*state_);
  return state_->statistics;
}

const std::string& RegistrationCache::disabled_reason() const {
  return state_->disabled_reason;
}

}  // namespace weft::memory
