// LeakSanitizer's check at exit takes every lock of the allocator. In a forked child, one may be
// held by a thread that exists only in the parent, and the check would then wait for ever.
#include <unistd.h>

namespace {

const pid_t kFirstProcess = getpid();

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): its name for the hook
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() {
  return getpid() != kFirstProcess ? 1 : 0;
}
