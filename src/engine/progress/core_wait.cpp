#include "engine/progress/core_wait.hpp"

#include <sys/resource.h>

#include <utility>

namespace weft::engine {
namespace {

struct ThreadUsage {
  Time taken;
  Duration running{};
  long slept = 0;
  long displaced = 0;  // or yielded
};

constinit thread_local ThreadUsage last_usage;

Duration duration_of(const timeval& time) {
  return time.tv_sec * 1s + time.tv_usec * 1us;
}

}  // namespace

Duration measure_core_wait(Time now) {
  rusage counts{};
  getrusage(RUSAGE_THREAD, &counts);
  const ThreadUsage usage{now, duration_of(counts.ru_utime) + duration_of(counts.ru_stime),
                          counts.ru_nvcsw, counts.ru_nivcsw};
  const ThreadUsage before = std::exchange(last_usage, usage);
  const long displaced = usage.displaced - before.displaced;
  if (before.taken == Time{} || displaced <= 4 * (usage.slept - before.slept)) return 0s;
  return (now - before.taken - (usage.running - before.running)) / displaced;
}

}  // namespace weft::engine
