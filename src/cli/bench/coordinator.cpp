#include "cli/bench/coordinator.hpp"

#include <fmt/core.h>

#include <map>

#include "cli/bench/statistics.hpp"
#include "cli/bench/worker_pair.hpp"
#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::bench {
namespace {

// Batches grow until one takes this long: far longer than starting it, and far shorter than any
// time-out even if the next one meets packet loss.
constexpr Duration kBatchTime = 10ms;

template <class T>
T decode(const std::string& body) {
  return Frame{kDone, body}.as<T>();
}

std::optional<size_t> decode_cpu(const std::string& body) {
  const auto cpu = decode<int64_t>(body);
  return cpu < 0 ? std::nullopt : std::optional<size_t>(cpu);
}

class Samples {
 public:
  explicit Samples(const Test& test) : test_(test) {}

  void add(const std::vector<int64_t>& readings, uint64_t windows) {
    nanoseconds_ += static_cast<double>(readings.back() - readings.front());
    if (test_.metric == Metric::kThroughput) {
      samples_ += windows * test_.window();
      return;
    }
    samples_ += readings.size() - 1;
    for (size_t index = 1; index < readings.size(); ++index) {
      cycles_.add(readings[index] - readings[index - 1]);
    }
  }

  Measurement figures() const {
    const double mean = nanoseconds_ / static_cast<double>(samples_);
    if (test_.metric == Metric::kThroughput) {
      return {.samples = samples_, .operations_per_second = 1e9 / mean};
    }
    const double share = test_.operation == TestOp::kSend ? 0.5 : 1;  // of a round trip
    return {.samples = samples_,
            .p50_ns = share * cycles_.percentile(0.5),
            .p99_ns = share * cycles_.percentile(0.99),
            .p999_ns = share * cycles_.percentile(0.999),
            .mean_ns = share * mean};
  }

 private:
  Test test_;
  Histogram cycles_;
  uint64_t samples_ = 0;
  double nanoseconds_ = 0;
};

class Coordinator {
 public:
  Coordinator(const BenchOptions& options, Results& results, std::string& activity)
      : options_(options), results_(results), activity_(activity), workers_(options) {}

  void run() {
    const auto cpus =
        workers_.ask_both(kHello, body_of(HelloRequest{.timeout_ns = options_.timeout.count()}));
    results_.cpu = decode_cpu(cpus[0]);
    results_.peer_cpu = decode_cpu(cpus[1]);
    plan();
    for (size_t round = 0; round < options_.rounds; ++round) {
      for (const TestOp operation : kOperations) {
        for (const std::string& provider : options_.providers) run_operation(provider, operation);
      }
    }
    workers_.quit();
  }

 private:
  std::string find(const std::string& provider) {
    const auto names = workers_.ask_both(kFind, provider);
    if (names[0] != names[1]) {
      throw Error(EPROTO, fmt::format("'{}' is '{}' here but '{}' at the peer: name one in full",
                                      provider, names[0], names[1]));
    }
    return names[0];
  }

  void plan() {
    std::map<std::string, std::string> full_names;
    for (const std::string& name : options_.providers) full_names[name] = find(name);
    for (const TestOp operation : kOperations) {
      const bool atomic = operation == TestOp::kFetchAdd;
      for (const size_t size : atomic ? std::set{kCounterSize} : options_.sizes) {
        for (const std::string& name : options_.providers) {
          for (const Metric metric : kMetrics) {
            if (!options_.tests.contains({operation, metric})) continue;
            results_.entries.push_back({name, full_names[name], {operation, metric, size}});
          }
        }
      }
    }
  }

  // Each operation has an endpoint of its own, so that none pays for another's capabilities.
  void run_operation(const std::string& provider, TestOp operation) {
    std::vector<TestResult*> turn;
    for (TestResult& entry : results_.entries) {
      if (entry.provider != provider || entry.test.operation != operation) continue;
      if (entry.unavailable.empty()) {
        turn.push_back(&entry);
      } else {
        ++steps_done_;
      }
    }
    if (turn.empty()) return;

    show_progress(fmt::format("{}, opening for {}", provider, name_of(operation)));
    try {
      connect(turn.front()->full_name, operation);
      for (TestResult* entry : turn) run_test(*entry);
    } catch (const Unavailable& reason) {
      for (TestResult* entry : turn) record(*entry, reason);
    }
    show_progress(fmt::format("{}, closing", provider));
    workers_.ask_both(kClose);
    activity_.clear();
  }

  void connect(const std::string& provider, TestOp operation) {
    const bool apart = results_.cpu && results_.peer_cpu && results_.cpu != results_.peer_cpu;
    const auto setup = [&](Role role) {
      OpenRequest request{
          .operation = operation, .role = role, .may_share_cpu = !apart, .memory = options_.memory};
      provider.copy(request.provider.data(), request.provider.size() - 1);
      return body_of(request);
    };
    const auto addresses = workers_.ask(kOpen, {setup(Role::kInitiator), setup(Role::kTarget)});
    workers_.ask(kConnect, {addresses[1], addresses[0]});
  }

  void run_test(TestResult& entry) {
    const Test& test = entry.test;
    show_progress(fmt::format("{}, {} {}, {}", entry.provider, name_of(test.operation),
                              name_of(test.metric), format_size(test.size)));
    try {
      entry.rounds.push_back(measure(test));
      ++steps_done_;
    } catch (const Unavailable& reason) {
      record(entry, reason);
    }
  }

  // A test that worked in an earlier round is not unavailable: it has failed.
  void record(TestResult& entry, const Unavailable& reason) {
    if (!entry.rounds.empty()) throw Error(EIO, reason.what());
    entry.unavailable = reason.what();
    ++steps_done_;
  }

  Measurement measure(const Test& test) {
    const auto remote = decode<RemoteMemory>(workers_.ask_both(kPrepare, body_of(test))[1]);
    const auto run = [&](uint64_t windows, Check check) {
      return run_batch({windows, next_payload_, check, remote}, test);
    };
    const Check timed_check = options_.check_all ? Check::kEveryByte : Check::kStamps;

    run(1, Check::kEveryByte);

    // The first fifth of the time warms up. Batches start small, since the speed is unknown.
    Samples samples(test);
    const Time start = Clock::now();
    uint64_t windows = test.metric == Metric::kLatency ? 2 : 1;
    for (bool timed = false; !timed || Clock::now() < start + options_.duration;) {
      timed = Clock::now() >= start + options_.duration / 5;
      const std::vector<int64_t> readings = run(windows, timed_check);
      if (timed) samples.add(readings, windows);
      const Duration taken(readings.back() - readings.front());
      const uint64_t growth = taken < kBatchTime / 16 ? 8 : 2;
      if (taken < kBatchTime) windows = std::min(growth * windows, kMostWindows);
      if (taken > 20 * kBatchTime && windows > 3) windows /= 2;
    }

    run(1, Check::kEveryByte);
    return samples.figures();
  }

  std::vector<int64_t> run_batch(const Batch& batch, const Test& test) {
    // A ping-pong numbers two payloads a window. An odd step changes even a one-byte payload.
    next_payload_ += 2 * (batch.windows + 1) * test.window() + 1;
    const std::string body = workers_.ask_both(kRun, body_of(batch))[0];
    std::vector<int64_t> readings(body.size() / sizeof(int64_t));
    copy_bytes(readings.data(), body.data(), body.size());
    return readings;
  }

  void show_progress(std::string activity) {
    activity_ = std::move(activity);
    const size_t percent = 100 * steps_done_ / (results_.entries.size() * options_.rounds);
    progress_.show(fmt::format("{:3}%  {}", percent, activity_));
  }

  const BenchOptions& options_;
  Results& results_;
  std::string& activity_;
  WorkerPair workers_;
  ProgressLine progress_;
  size_t steps_done_ = 0;
  uint64_t next_payload_ = 1;
};

}  // namespace

Results run_tests(const BenchOptions& options) {
  Results results;
  std::string activity;
  try {
    Coordinator(options, results, activity).run();
  } catch (const std::exception& error) {
    results.error = activity.empty() ? error.what() : activity + ": " + error.what();
  }
  std::erase_if(results.entries, [](const TestResult& entry) {
    return entry.rounds.empty() && entry.unavailable.empty();
  });
  return results;
}

}  // namespace weft::cli::bench
