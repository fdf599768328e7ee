#include "ompi/osc/lock.hpp"

#include <thread>

#include "ompi/osc/access.hpp"

namespace weft::ompi {
namespace {

using enum memory::AtomicForm;

constexpr uint64_t kExclusive = uint64_t{1} << 63;
constexpr uint64_t kMinusOne = UINT64_MAX;
constexpr Duration kWritersGoFirstFor = 10ms;

TypedBuffer words(const void* first, size_t count) {
  return {first, count, MPI_UINT64_T};
}

RemoteMemory words_at(Window& window, int rank, size_t offset, size_t count) {
  return {rank, window.target(rank).part.locks_key, words(reinterpret_cast<void*>(offset), count)};
}

// The lock's holder may need this core, or this rank's part in a nonblocking collective. Polls for
// the tries themselves find work, so they would never yield.
void give_way() {
  opal_progress();
  std::this_thread::yield();
}

}  // namespace

WindowLocks::Lock RemoteLock::fetch_add(const WindowLocks::Lock& change) {
  WindowLocks::Lock before;
  Access::run(window_, {wire::Opcode::kAtomic, kFetch, FI_UINT64, FI_SUM},
              words_at(window_, rank_, offset_, 2), {words(&change, 2), words(&before, 2)});
  return before;
}

void RemoteLock::add(const WindowLocks::Lock& change) {
  Access::start(window_, {wire::Opcode::kAtomic, kPlain, FI_UINT64, FI_SUM},
                words_at(window_, rank_, offset_, 2), {words(&change, 2)})
      .drop_reference();
}

bool RemoteLock::try_exclusive() {
  const uint64_t nobody = 0;
  uint64_t before = 0;
  Access::run(window_, {wire::Opcode::kAtomic, kCompare, FI_UINT64, FI_CSWAP},
              words_at(window_, rank_, offset_, 1),
              {words(&kExclusive, 1), words(&before, 1), words(&nobody, 1)});
  return before == nobody;
}

void RemoteLock::acquire_shared() {
  Time defer_until = kNever;
  const auto is_open = [&](const WindowLocks::Lock& lock) {
    return lock.holders < kExclusive && (lock.waiting == 0 || Clock::now() >= defer_until);
  };
  while (!is_open(fetch_add({.holders = 1}))) {
    release_shared();
    defer_until = std::min(defer_until, Clock::now() + kWritersGoFirstFor);
    while (!is_open(fetch_add({}))) give_way();
  }
}

void RemoteLock::acquire_exclusive() {
  if (try_exclusive()) return;
  add({.waiting = 1});
  while (!try_exclusive()) give_way();
  add({.waiting = kMinusOne});
}

void RemoteLock::release_shared() {
  add({.holders = kMinusOne});
}

void RemoteLock::release_exclusive() {
  add({.holders = kExclusive});  // which wraps to clear that bit
}

}  // namespace weft::ompi
