#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/bytes.hpp"

namespace weft::cli::bench {

enum class TestOp : uint32_t { kSend, kWrite, kRead, kFetchAdd };
enum class Metric : uint32_t { kLatency, kThroughput };

inline constexpr std::array kOperations = {TestOp::kSend, TestOp::kWrite, TestOp::kRead,
                                           TestOp::kFetchAdd};
inline constexpr std::array kMetrics = {Metric::kLatency, Metric::kThroughput};

inline constexpr size_t kLargestSize = 1024 * kMiB;
inline constexpr size_t kCounterSize = sizeof(uint64_t);  // the only size of a fetch-add

inline const char* name_of(TestOp operation) {
  return std::array{"send", "write", "read", "fetch-add"}.at(static_cast<size_t>(operation));
}

inline const char* name_of(Metric metric) {
  return std::array{"latency", "throughput"}.at(static_cast<size_t>(metric));
}

struct Test {
  TestOp operation;
  Metric metric;
  uint64_t size;

  // Operations in flight, each with a buffer of its own.
  size_t window() const {
    if (metric == Metric::kLatency) return 1;
    if (size < 64 * kKiB) return 64;
    if (size < kMiB) return 16;
    return std::clamp<size_t>(512 * kMiB / size, 1, 8);
  }
};

}  // namespace weft::cli::bench
