#include "cli/bench/command.hpp"

#include "cli/bench/coordinator.hpp"
#include "cli/bench/listener.hpp"
#include "cli/bench/report.hpp"
#include "cli/common/json.hpp"
#include "cli/common/terminal.hpp"

namespace weft::cli::bench {
namespace {

BenchOptions args;

int run() {
  args.complete();
  if (args.listen) {
    listen_and_relay(args);
    if (args.json) print_document("");
    return kExitSuccess;
  }
  const Results results = run_tests(args);
  (args.json ? print_json : print_table)(args, results);
  return conclude(results.error);
}

}  // namespace

Command command() {
  return {.name = "bench",
          .summary = "Measure latency, rate and bandwidth of libfabric providers",
          .examples =
              "  weft bench -p weft -p shm -p tcp\n"
              "  weft bench --tests send-latency --sizes 1..64k --json\n"
              "  weft bench --listen                (on host b)\n"
              "  weft bench -p weft -p tcp b        (on host a)",
          .options = args.bind_to_command_line(),
          .run = run};
}

}  // namespace weft::cli::bench
