#pragma once

#include <optional>
#include <set>

#include "base/time.hpp"
#include "cli/bench/protocol.hpp"
#include "cli/common/command.hpp"
#include "cli/common/text.hpp"
#include "topology/machine.hpp"

namespace weft::cli::bench {

struct BenchOptions {
  Strings providers;
  std::set<std::pair<TestOp, Metric>> tests;
  std::set<size_t> sizes;
  Duration duration = 100ms;  // of one test, at one size, in one round
  size_t rounds = 3;
  bool check_all = false;
  MemoryChoice memory;

  bool listen = false;
  std::string host;  // empty: fork a peer
  std::string bind;
  uint16_t port = 19875;
  bool pin = true;
  topology::CpuSet cpus;  // empty: choose
  Duration timeout = 5s;

  bool json = false;

  std::vector<Option> bind_to_command_line();

  // Rejects contradictions with UsageError, and fills in the lists that were not given.
  void complete();

  std::optional<size_t> cpu_for(Role role) const;
};

}  // namespace weft::cli::bench
