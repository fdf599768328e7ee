// What the registration cache itself costs: acquiring a reference and dropping it, with a device
// that does nothing. The argument is the number of cached buffers, which are used in random order.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "base/bytes.hpp"
#include "memory/registration_cache.hpp"

namespace weft::memory {
namespace {

constexpr size_t kBufferSize = 64 * kKiB;
constexpr size_t kMostBuffers = 4096;

struct Nothing final : Registration {
  void deregister() noexcept override {}
};

void use(RegistrationCache& cache, Range range) {
  cache.acquire({.range = range}, [](Range) { return std::make_unique<Nothing>(); });
}

// Caches the buffers, and then uses each from `offset` on.
void measure(benchmark::State& state, RegistrationCache::Limits limits, size_t offset) {
  const auto count = static_cast<size_t>(state.range(0));
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(count * kBufferSize);
  RegistrationCache cache(limits);
  if (!cache.disabled_reason().empty()) return state.SkipWithError(cache.disabled_reason().c_str());

  std::vector<Range> buffers;
  for (size_t i = 0; i < count; ++i)
    buffers.push_back(Range::of(&memory[i * kBufferSize], kBufferSize));
  std::shuffle(buffers.begin(), buffers.end(), std::mt19937());
  for (const Range buffer : buffers) use(cache, buffer);

  size_t next = 0;
  while (state.KeepRunning()) {
    use(cache, {buffers[next].begin + offset, buffers[next].end});
    if (++next == count) next = 0;
  }
  state.counters["hit_share"] =
      static_cast<double>(cache.statistics().hits) / static_cast<double>(state.iterations());
}

// What the verbs link and libweft use unless told otherwise.
RegistrationCache::Limits usual() {
  return RegistrationCache::Limits::from(Settings::from_environment());
}

constexpr RegistrationCache::Limits kRelaxed{.count = kMostBuffers, .bytes = SIZE_MAX};

void hit(benchmark::State& state) {
  measure(state, usual(), 0);
}

void relaxed_hit(benchmark::State& state) {
  measure(state, kRelaxed, 0);
}

void relaxed_hit_within_a_buffer(benchmark::State& state) {
  measure(state, kRelaxed, kBufferSize / 2);
}

void miss_and_eviction(benchmark::State& state) {
  RegistrationCache::Limits limits = usual();
  limits.count = 1;
  measure(state, limits, 0);
}

BENCHMARK(hit)->Arg(1)->Arg(64)->Arg(kMostBuffers);
BENCHMARK(relaxed_hit)->Arg(1)->Arg(64)->Arg(kMostBuffers);
BENCHMARK(relaxed_hit_within_a_buffer)->Arg(1)->Arg(64)->Arg(kMostBuffers);
BENCHMARK(miss_and_eviction)->Arg(64);

}  // namespace
}  // namespace weft::memory
