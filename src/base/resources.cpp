#include "base/resources.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"

namespace weft {
namespace {

constexpr rlim_t kMinReserve = 8;

rlim_t soft_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    log::alert("cannot start a thread: {}. See ulimit -u, ulimit -v and the cgroup's pids.max.",
               error.what());
    // The system's EAGAIN would tell a libfabric caller to try again for ever.
    throw Error(ENOMEM, "cannot start a thread");
  }
}

Descriptor make_memory_file(const char* name, size_t size) {
  // The kernel would answer with SIGXFSZ.
  if (size > soft_limit(RLIMIT_FSIZE)) {
    throw Error(EFBIG,
                fmt::format("{} bytes of shared memory are more than ulimit -f allows", size));
  }
  Descriptor file =
      Descriptor::open([name] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    throw_errno("making shared memory");
  }
  return file;
}

// The kernel hands out the lowest free number, so all lower descriptors are taken.
void require_headroom(const Descriptor& descriptor) {
  const rlim_t limit = soft_limit(RLIMIT_NOFILE);
  if (static_cast<rlim_t>(descriptor.get()) + std::max(limit / 8, kMinReserve) < limit) return;
  throw Error(EMFILE, "the last file descriptors are left to the program (see ulimit -n)");
}

}  // namespace weft
