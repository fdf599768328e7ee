#include "cli/bench/options.hpp"

#include <fmt/core.h>
#include <sched.h>

#include "base/parse.hpp"
#include "ofi/plugin.hpp"

namespace weft::cli::bench {
namespace {

constexpr const char* kDefaultSizes = "8,4k,64k,1M";

bool add_tests_named(std::string_view name, BenchOptions& options) {
  bool known = false;
  for (const TestOp operation : kOperations) {
    for (const Metric metric : kMetrics) {
      const std::string full = fmt::format("{}-{}", name_of(operation), name_of(metric));
      for (const char* candidate : {"all", name_of(operation), name_of(metric), full.c_str()}) {
        if (!equal_ignoring_case(name, candidate)) continue;
        options.tests.emplace(operation, metric);
        known = true;
      }
    }
  }
  return known;
}

void add_tests(Text list, BenchOptions& options) {
  const Strings names = split_list(list);
  if (names.empty() ||
      !std::ranges::all_of(names, [&](Text name) { return add_tests_named(name, options); })) {
    throw UsageError(
        "expected a list of send, write, read, fetch-add, latency, throughput, or pairs such as "
        "read-latency");
  }
}

void add_sizes(Text list, BenchOptions& options) {
  constexpr const char* kForms =
      "expected sizes from 1 to 1G, such as 8,64k,1 MiB, or a range such as 1..4M";
  const Strings items = split(list, ',');
  if (items.empty()) throw UsageError(kForms);
  for (Text item : items) {
    const size_t dots = item.find("..");
    const size_t least = parse_size(item.substr(0, dots)).value_or(0);
    const size_t most =
        dots == std::string::npos ? least : parse_size(item.substr(dots + 2)).value_or(0);
    if (least == 0 || least > most || most > kLargestSize) throw UsageError(kForms);
    for (size_t size = least; size <= most; size *= 2) options.sizes.insert(size);
  }
}

void set_cpus(Text list, BenchOptions& options) {
  options.cpus.clear();
  options.pin = !equal_ignoring_case(trim(list), "none");
  if (!options.pin) return;
  for (Text item : split_list(list)) {
    options.cpus.push_back(parse_count_within(item, 0, CPU_SETSIZE - 1));
  }
  if (options.cpus.empty()) throw UsageError("expected CPU numbers such as 0,1, or none");
}

}  // namespace

std::vector<Option> BenchOptions::bind_to_command_line() {
  return {
      {"HOST", "NAME", "Where 'weft bench --listen' runs; without it, a local peer is forked",
       into(host, parse_host)},
      {"-p,--provider", "NAME", "A provider to measure; repeat it to compare (default: weft)",
       [this](Text text) { add_once(providers, parse_provider(text)); }},
      {"-t,--tests", "LIST",
       "Of send, write, read, fetch-add, latency, throughput,\n"
       "or pairs such as read-latency (default: all)",
       [this](Text text) { add_tests(text, *this); }},
      {"-s,--sizes", "LIST",
       fmt::format("Sizes, or doubling ranges such as 1..4M (default: {})", kDefaultSizes),
       [this](Text text) { add_sizes(text, *this); }},
      {"--duration", "TIME", "For each test, size and round (default: 100ms)",
       into(duration, parse_period)},
      {"-r,--rounds", "COUNT", "Turns for each provider; medians are reported (default: 3)",
       [this](Text text) { rounds = parse_count_within(text, 1, 1000); }},
      memory.location_option(),
      {"-d,--device", "X[.Y]", "The GPU of both sides, and its subdevice (default: 0)",
       [this](Text text) { memory.set_device(text); }},
      memory.iface_option(),
      flag("--check-all", "Write and check every byte in timed passes too", check_all),
      {"--cpus", "LIST", "The CPU of this side and that of a forked peer, or none",
       [this](Text text) { set_cpus(text, *this); }},
      flag("--listen", "Be the peer of one 'weft bench HOST', then exit", listen),
      {"--port", "PORT", "The listener's TCP port; 0 takes a free one (default: 19875)",
       into(port, parse_port)},
      {"--bind", "ADDRESS", "The local address to listen on or connect from",
       into(bind, parse_host)},
      {"--timeout", "TIME", "Fail after this long without an answer (default: 5s)",
       into(timeout, parse_period)},
      flag("--json", "Print one JSON document in place of the table", json),
  };
}

void BenchOptions::complete() {
  const bool forks = !listen && host.empty();
  if (listen && !host.empty()) throw UsageError("--listen takes no HOST; see --bind");
  if (listen && !(providers.empty() && tests.empty() && sizes.empty())) {
    throw UsageError("--listen takes no providers, tests or sizes: the other side chooses them");
  }
  if (listen && memory.location != Location::kMalloc) {
    throw UsageError("--listen takes no -m: the other side chooses the memory");
  }
  if (!memory.needs_gpu() &&
      (memory.iface != MemoryChoice::kUnset || memory.device != MemoryChoice::kUnset)) {
    throw UsageError("--iface and --device need -m host, device or shared");
  }
  if (forks && !bind.empty()) throw UsageError("--bind needs --listen or a HOST");
  if (!host.empty() && port == 0) throw UsageError("--port 0 is only for --listen");
  if (!cpus.empty() && cpus.size() != (forks ? 2 : 1)) {
    throw UsageError(forks ? "--cpus needs two CPUs, such as 0,1: this side's and the peer's"
                           : "--cpus needs one CPU here: the other host chooses its own");
  }
  if (providers.empty()) providers = {ofi::kWeft};
  if (tests.empty()) add_tests("all", *this);
  if (sizes.empty()) add_sizes(kDefaultSizes, *this);
}

// A listener takes the second CPU too, in case both "hosts" are one machine.
std::optional<size_t> BenchOptions::cpu_for(Role role) const {
  const topology::CpuSet choices = cpus.empty() ? topology::current_binding() : cpus;
  if (!pin || choices.empty()) return std::nullopt;
  return choices[role == Role::kTarget && choices.size() > 1 ? 1 : 0];
}

}  // namespace weft::cli::bench
