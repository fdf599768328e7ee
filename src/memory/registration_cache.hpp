// Keeps memory registrations for reuse, since making one costs a system call and pins each page.
//
// An entry is held (it has references), idle (it waits for reuse, or for eviction as the least
// recently used) or retired (no lookup finds it, and its last reference deregisters it). Memory
// that cannot be watched, or that does not fit within the limits, is retired from the start.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/settings.hpp"
#include "memory/range.hpp"

namespace weft::memory {

// Whether a registration that failed with this errno may succeed once others have gone.
bool is_shortage(int code);

// Derive from this to hold an ibv_mr or a fid_mr.
class Registration {
 public:
  virtual ~Registration() = default;

  // Called exactly once, with no lock held. After a revocation the object outlives this call, so
  // keep copies of the keys that holders read.
  virtual void deregister() noexcept = 0;
};

struct RegistrationRequest {
  Range range;

  // The caller's own bits. An entry serves only requests with the same bits, so that no key grants
  // more than was asked for.
  uint64_t access = 0;

  // For device memory, which the monitor cannot watch: an id that no later allocation at this
  // address will have. The range is then not widened to whole pages.
  std::optional<uint64_t> allocation;

  bool exact = false;   // exactly this range, not whole pages or a larger entry
  bool bypass = false;  // exactly this range, and never shared
};

// Thread-safe. The cache must outlive its references. In a forked child an inherited cache refuses
// to register, and dropping it or its references deregisters nothing.
class RegistrationCache {
  struct Entry;
  struct State;

 public:
  struct Limits {
    size_t count = 0;  // zero turns caching off
    size_t bytes = 0;
    bool strict = false;      // always use Monitor::SyncLevel::kCallsInProgress
    bool host_memory = true;  // otherwise nothing is watched

    static Limits from(const Settings& settings);
  };

  struct Statistics {
    uint64_t hits = 0;
    uint64_t misses = 0;    // registrations made
    uint64_t uncached = 0;  // those of them that were not kept
    size_t count = 0;       // of the entries that a lookup can find
    size_t bytes = 0;
  };

  class Reference {
   public:
    Reference() = default;
    Reference(Reference&& other) noexcept
        : entry_(std::exchange(other.entry_, nullptr)), registration_(other.registration_) {}
    Reference& operator=(Reference&& other) noexcept {
      Reference taken(std::move(other));
      std::swap(entry_, taken.entry_);
      std::swap(registration_, taken.registration_);
      return *this;
    }
    ~Reference() { reset(); }

    explicit operator bool() const { return entry_ != nullptr; }

    template <class Derived>
    Derived& as() const {
      return static_cast<Derived&>(*registration_);
    }

    Range range() const;  // what was registered, which may be more than was asked for
    Reference share() const;
    void reset() noexcept {
      if (entry_ != nullptr) release(*std::exchange(entry_, nullptr));
    }  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the cache owns the entry

    // Deregisters before it returns, whoever else holds the registration, and then resets. The
    // others' keys stop working: ask with `bypass` where they must not be harmed.
    void revoke() noexcept;
    bool revoked() const;

   private:
    friend State;
    explicit Reference(Entry& entry);
    static void release(Entry& entry) noexcept;

    Entry* entry_ = nullptr;
    Registration* registration_ = nullptr;
  };

  // Registers a range, or throws Error. Runs with no lock held.
  using Registrar = std::function<std::unique_ptr<Registration>(Range)>;

  explicit RegistrationCache(Limits limits);
  ~RegistrationCache();

  // A registration that covers the request. A hit allocates nothing. When the registrar throws
  // ENOMEM, EAGAIN or ENOSPC, idle entries are evicted and it is called again, until none is left.
  template <class Register>
  Reference acquire(const RegistrationRequest& request, Register&& registrar) {
    if (Reference hit = find(request)) return hit;
    return add(request, std::ref(registrar));
  }

  // Empty on a miss.
  Reference find(const RegistrationRequest& request);

  // Unpins unmapped memory, as every lookup does. Cheap enough for a progress loop.
  void collect() const;

  // Deregisters every idle entry. False if none.
  bool flush();

  Statistics statistics() const;

  // Empty if host memory is cached.
  const std::string& disabled_reason() const;

 private:
  Reference add(const RegistrationRequest& request, const Registrar& registrar);

  std::unique_ptr<State> state_;
};

}  // namespace weft::memory
