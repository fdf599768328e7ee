#include "cli/bench/command.hpp"

#include "cli/bench/coordinator.hpp"
#include "cli/bench/listener.hpp"
#include "cli/bench/report.hpp"
#include "cli/common/document.hpp"
#include "cli/common/terminal.hpp"

namespace weft::cli {
namespace {

class BenchCommand final : public Command {
 public:
  Syntax syntax() override {
    return {.name = "bench",
            .summary = "Measure latency, rate and bandwidth of libfabric providers",
            .examples =
                "  weft bench -p weft -p shm -p tcp\n"
                "  weft bench --tests send-latency --sizes 1..64k --json\n"
                "  weft bench --listen                (on host b)\n"
                "  weft bench -p weft -p tcp b        (on host a)",
            .options = options_.bind_to_command_line()};
  }

  int run() override {
    options_.complete();
    if (options_.listen) {
      bench::listen_and_relay(options_);
      if (options_.json) print_document("");
      return kExitSuccess;
    }
    const bench::Results results = bench::conduct(options_);
    (options_.json ? bench::print_json : bench::print_table)(options_, results);
    return conclude(results.error);
  }

 private:
  bench::Options options_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() {
  return std::make_unique<BenchCommand>();
}

}  // namespace weft::cli
