// RLIMIT_MEMLOCK is one budget for the whole process, and registrations that lie idle in the cache
// of any domain count against it.
#pragma once

#include <cerrno>
#include <cstddef>
#include <string>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/list.hpp"
#include "memory/registration_cache.hpp"

namespace weft::link::verbs {

// The bytes that this process may pin, and a clause that says so.
size_t pinning_limit();
std::string pinning_limit_text();

// While this lives, its cache gives up idle registrations to any domain that runs short.
class CacheListing : public ListNode<> {
 public:
  explicit CacheListing(memory::RegistrationCache& cache);
  ~CacheListing();

  // False if there was nothing to give up.
  static bool flush_all();

 private:
  memory::RegistrationCache& cache_;
  ForkGeneration fork_generation_;
};

// For a call that pins memory. If that fails for want of room, makes room and calls it once more.
template <class Call>
auto retry_after_flush(Call call) {
  try {
    return call();
  } catch (const Error& error) {
    if (error.code() != ENOMEM || !CacheListing::flush_all()) throw;
  }
  return call();
}

}  // namespace weft::link::verbs
