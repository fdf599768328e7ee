// Runs that succeed, and the documents that they print.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/bench_support.hpp"

namespace weft::test {
namespace {

using nlohmann::json;

// Parsing fails unless the whole text is one document.
json document(const Outcome& outcome) {
  return json::parse(outcome.out);
}

void expect_sound_figures(const json& entry) {
  SCOPED_TRACE(entry.dump());
  EXPECT_GT(entry.at("samples"), 0);
  if (entry.at("metric") == "latency") {
    EXPECT_GT(entry.at("latency_p50_ns"), 0);
    EXPECT_LE(entry.at("latency_p50_ns"), entry.at("latency_p99_ns"));
    EXPECT_LE(entry.at("latency_p99_ns"), entry.at("latency_p99_9_ns"));
  } else {
    const double rate = entry.at("operations_per_second");
    EXPECT_GT(rate, 0);
    EXPECT_DOUBLE_EQ(entry.at("bytes_per_second"), rate * entry.at("size_bytes").get<double>());
  }
}

class EveryTest : public testing::TestWithParam<const char*> {};

TEST_P(EveryTest, IsMeasured) {
  const Outcome outcome =
      run_weft(quick_bench({"-p", GetParam(), "-s", "3,70001", "--json"}), {"FI_WEFT_IFACE=lo"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json report = document(outcome);
  EXPECT_EQ(report.at("ok"), true);
  ASSERT_EQ(report.at("results").size(), 2 * (3 * 2 + 1));  // fetch-add has one size
  for (const json& entry : report.at("results")) {
    EXPECT_EQ(entry.at("provider"), GetParam());
    ASSERT_EQ(entry.at("available"), true) << entry.dump();
    expect_sound_figures(entry);
  }
}

INSTANTIATE_TEST_SUITE_P(Bench, EveryTest, testing::Values("weft", "shm", "tcp;ofi_rxm", "sockets"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::replace(name.begin(), name.end(), ';', '_');
                           return name;
                         });

TEST(Bench, ReportsTheMedianOfTheRoundsForEachProvider) {
  const Outcome outcome = run_weft(quick_bench(
      {"-p", "shm", "-p", "UDP", "-t", "send-latency", "-s", "1 KiB", "-r", "3", "--json"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json results = document(outcome).at("results");
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[1].at("provider_full_name"), "udp;ofi_rxd");
  for (const json& entry : results) {
    std::vector<double> rounds;
    for (const json& round : entry.at("rounds")) rounds.push_back(round.at("latency_p50_ns"));
    ASSERT_EQ(rounds.size(), 3);
    std::sort(rounds.begin(), rounds.end());
    EXPECT_EQ(entry.at("latency_p50_ns"), rounds[1]);
  }
}

TEST(Bench, KeepsFewerLargeMessagesInFlight) {
  const Outcome outcome = run_weft(quick_bench(
      {"-p", "shm", "-t", "send-throughput", "-s", "1M,32k..64k", "--check-all", "--json"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json results = document(outcome).at("results");
  std::vector<std::pair<int, int>> windows;
  for (const json& entry : results)
    windows.emplace_back(entry.at("size_bytes"), entry.at("in_flight"));
  EXPECT_EQ(windows, (decltype(windows){{32768, 64}, {65536, 16}, {1048576, 8}}));
}

TEST(Bench, SaysWhyATestIsUnavailable) {
  // libfabric 1.17's "net" and 2.x's "tcp" are one provider, which has no atomics.
  const bool old = holds(run_weft({"--version"}).out, "libfabric 1.17");
  const Outcome outcome =
      run_weft(quick_bench({"-p", old ? "net" : "tcp", "-t", "fetch-add-latency", "--json"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json entry = document(outcome).at("results").at(0);
  EXPECT_EQ(entry.at("available"), false);
  EXPECT_TRUE(entry.at("reason").get<std::string>().starts_with("no ")) << entry.dump();
  EXPECT_FALSE(entry.contains("latency_p50_ns"));
}

TEST(Bench, PrintsAPlainTableIntoAFile) {
  const Outcome outcome = run_weft(quick_bench({"-p", "shm", "-t", "read", "-s", "64k"}),
                                   {"FI_PROVIDER=tcp"});  // which -p overrides
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(holds(outcome.out, "p99.9 us     Mop/s      GB/s\n   64 KiB  shm ")) << outcome.out;
  EXPECT_FALSE(holds(outcome.out, "\033"));
  EXPECT_EQ(outcome.err, "");
}

TEST(Bench, WorksWithBothSidesOnOneCpu) {
  const std::string cpu = std::to_string(sched_getcpu());
  const Outcome outcome = run_weft(
      quick_bench({"-p", "shm", "-t", "send", "-s", "8", "--cpus", cpu + "," + cpu, "--json"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(document(outcome).at("peer_cpu").dump(), cpu);
}

TEST(Bench, MeasuresAgainstAListener) {
  Listener listener({"--json"});
  const Outcome client = run_weft(
      quick_bench({"-p", "tcp", "-s", "8", "--port", listener.port(), kLoopback, "--json"}));
  ASSERT_EQ(client.status, 0) << client.err;
  const json report = document(client);
  EXPECT_EQ(report.at("peer_host"), kLoopback);
  expect_sound_figures(report.at("results").at(0));

  const Outcome served = listener.finish();
  EXPECT_EQ(served.status, 0) << served.err;
  EXPECT_EQ(document(served).at("ok"), true);
}

TEST(Bench, PrintsOneDocumentOnFailureToo) {
  const std::tuple<Words, int, std::string> cases[] = {
      {{"-p", "pigeon"}, 1, "no provider 'pigeon'"},
      {{"-p", "shm", "--cpus", "1023,1023"}, 1, "CPU 1023"},
      {{"--fast"}, 2, "--fast"},
      {{"--sizes", "8,\xff"}, 2, "--sizes"},
      {{"--sizes", "0"}, 2, "--sizes '0'"},
      {{"--sizes", "4k..1k"}, 2, "--sizes '4k..1k'"},
      {{"--tests", "jump"}, 2, "--tests 'jump'"},
      {{"--rounds", "0"}, 2, "--rounds '0'"},
      {{"--duration", "soon"}, 2, "--duration 'soon'"},
      {{"--port", "65536"}, 2, "--port '65536'"},
      {{"--cpus", "0"}, 2, "two CPUs"},
      {{"--listen", kLoopback}, 2, "no HOST"},
  };
  for (const auto& [words, status, cause] : cases) {
    Words arguments = {"bench", "--json"};
    arguments.insert(arguments.end(), words.begin(), words.end());
    const Outcome outcome = run_weft(arguments);
    EXPECT_EQ(outcome.status, status) << cause;
    EXPECT_TRUE(holds(outcome.err, cause)) << outcome.err;
    const json report = document(outcome);
    EXPECT_EQ(report.at("ok"), false);
    EXPECT_TRUE(holds(report.at("error"), cause)) << outcome.out;
  }
}

}  // namespace
}  // namespace weft::test
