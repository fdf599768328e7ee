#pragma once

#include "cli/bench/options.hpp"

namespace weft::cli::bench {

// One round's figures. Only those of the test's metric are set.
struct Measurement {
  uint64_t samples = 0;  // timed round trips or operations
  double p50_ns = 0;
  double p99_ns = 0;
  double p999_ns = 0;
  double mean_ns = 0;
  double operations_per_second = 0;
};

struct TestResult {
  std::string provider;   // as it was asked for
  std::string full_name;  // as libfabric has it
  Test test;
  std::string unavailable;  // the reason, if the provider cannot do the test
  std::vector<Measurement> rounds;
};

struct Results {
  std::optional<size_t> cpu;
  std::optional<size_t> peer_cpu;
  std::vector<TestResult> entries;  // by operation, size, provider and metric
  std::string error;                // if the run ended early
};

// Runs every test. A failure ends the run, and is returned with what was measured before it.
Results run_tests(const BenchOptions& options);

}  // namespace weft::cli::bench
