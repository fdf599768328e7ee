#include "cli/bench/report.hpp"

#include <fmt/core.h>

#include <span>

#include "cli/bench/statistics.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/json.hpp"
#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::bench {
namespace {

// The median of each figure over the rounds, and the sum of their samples.
Measurement summarise(const std::vector<Measurement>& rounds) {
  Measurement summary;
  for (const auto figure : {&Measurement::p50_ns, &Measurement::p99_ns, &Measurement::p999_ns,
                            &Measurement::mean_ns, &Measurement::operations_per_second}) {
    std::vector<double> values;
    values.reserve(rounds.size());
    for (const Measurement& round : rounds) values.push_back(round.*figure);
    summary.*figure = median(std::move(values));
  }
  for (const Measurement& round : rounds) summary.samples += round.samples;
  return summary;
}

double bytes_per_second(const Test& test, const Measurement& figures) {
  return figures.operations_per_second * static_cast<double>(test.size);
}

std::vector<Json::Member> json_figures(const Test& test, const Measurement& figures) {
  if (test.metric == Metric::kThroughput) {
    return {{"samples", figures.samples},
            {"operations_per_second", figures.operations_per_second},
            {"bytes_per_second", bytes_per_second(test, figures)}};
  }
  return {{"samples", figures.samples},
          {"latency_p50_ns", figures.p50_ns},
          {"latency_p99_ns", figures.p99_ns},
          {"latency_p99_9_ns", figures.p999_ns},
          {"latency_mean_ns", figures.mean_ns}};
}

Json json_entry(const TestResult& entry) {
  const Test& test = entry.test;
  std::vector<Json::Member> members = {{"provider", entry.provider},
                                       {"provider_full_name", entry.full_name},
                                       {"operation", name_of(test.operation)},
                                       {"metric", name_of(test.metric)},
                                       {"size_bytes", test.size},
                                       {"in_flight", test.window()},
                                       {"available", entry.unavailable.empty()}};
  if (!entry.unavailable.empty()) {
    members.emplace_back("reason", entry.unavailable);
    return Json::object(members);
  }
  for (Json::Member& member : json_figures(test, summarise(entry.rounds))) {
    members.push_back(std::move(member));
  }
  const auto json_round = [&](const Measurement& round) {
    return Json::object(json_figures(test, round));
  };
  members.emplace_back("rounds", Json::array(entry.rounds, json_round));
  return Json::object(members);
}

// With three significant digits or more, and no exponent.
std::string cell(double value) {
  int decimals = 0;
  for (double scaled = value; scaled < 99.95 && decimals < 6; scaled *= 10) ++decimals;
  return fmt::format("{:>10.{}f}", value, decimals);
}

// `row` is one provider at one size: an entry for either metric, or for both.
std::string table_cells(std::span<const TestResult> row) {
  std::string latency = fmt::format("{0:>10}{0:>10}{0:>10}", "-");
  std::string throughput = fmt::format("{0:>10}{0:>10}", "-");
  std::string note;
  for (const TestResult& entry : row) {
    if (!entry.unavailable.empty()) {
      note = "  " + styled(stdout, Style::kDim, "unavailable: " + printable(entry.unavailable));
      continue;
    }
    const Measurement figures = summarise(entry.rounds);
    if (entry.test.metric == Metric::kLatency) {
      latency =
          cell(figures.p50_ns / 1e3) + cell(figures.p99_ns / 1e3) + cell(figures.p999_ns / 1e3);
    } else {
      throughput = cell(figures.operations_per_second / 1e6) +
                   cell(bytes_per_second(entry.test, figures) / 1e9);
    }
  }
  const bool measured = !row.front().rounds.empty() || !row.back().rounds.empty();
  return measured ? latency + throughput + note : note;
}

bool same_row(const TestResult& left, const TestResult& right) {
  return left.provider == right.provider && left.test.operation == right.test.operation &&
         left.test.size == right.test.size;
}

std::string describe_cpu(std::optional<size_t> cpu) {
  return cpu ? fmt::format("CPU {}", *cpu) : "any CPU";
}

}  // namespace

void print_table(const BenchOptions& options, const Results& results) {
  if (results.entries.empty()) return;
  size_t width = 8;
  size_t rounds = 0;
  for (const TestResult& entry : results.entries) {
    width = std::max(width, entry.full_name.size());
    rounds = std::max(rounds, entry.rounds.size());
  }
  fmt::print("libfabric {}, {} to {} of {}, median of {} round{}{}\n", libfabric_version(),
             describe_cpu(results.cpu), describe_cpu(results.peer_cpu),
             options.host.empty() ? "this host" : printable(options.host), rounds,
             rounds == 1 ? "" : "s",
             options.memory.location == Location::kMalloc
                 ? ""
                 : fmt::format(", {} memory", name_of(options.memory.location)));

  std::optional<TestOp> section;
  for (std::span rest = results.entries; !rest.empty();) {
    const TestResult& first = rest.front();
    if (section != first.test.operation) {
      section = first.test.operation;
      const std::string heading =
          fmt::format("{:<9}  {:<{}}{:>10}{:>10}{:>10}{:>10}{:>10}", name_of(first.test.operation),
                      "provider", width, "p50 us", "p99 us", "p99.9 us", "Mop/s", "GB/s");
      fmt::print("\n{}\n", styled(stdout, Style::kBold, heading));
    }
    const size_t count = rest.size() > 1 && same_row(first, rest[1]) ? 2 : 1;
    fmt::print("{:>9}  {:<{}}{}\n", format_size(first.test.size), printable(first.full_name), width,
               table_cells(rest.first(count)));
    rest = rest.subspan(count);
  }
}

void print_json(const BenchOptions& options, const Results& results) {
  print_document(results.error, {{"peer_host", Json::or_null(options.host)},
                                 {"cpu", results.cpu},
                                 {"peer_cpu", results.peer_cpu},
                                 {"round_count", options.rounds},
                                 {"duration_ns", options.duration.count()},
                                 {"check_all", options.check_all},
                                 {"memory", name_of(options.memory.location)},
                                 {"results", Json::array(results.entries, json_entry)}});
}

}  // namespace weft::cli::bench
