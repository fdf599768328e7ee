#include "cli/doctor/command.hpp"

#include "cli/common/terminal.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/path.hpp"

namespace weft::cli::doctor {
namespace {

struct {
  PathOptions path;
  bool listen = false;
  bool strict = false;
  bool json = false;
} args;

int run() {
  const bool connects = !args.path.host.empty();
  if (args.listen && connects) throw UsageError("--listen takes no HOST; see --bind");
  if (connects && args.path.port == 0) throw UsageError("--port 0 is only for --listen");
  if (!args.listen && !connects &&
      (!args.path.bind.empty() || args.path.port != PathOptions().port)) {
    throw UsageError("--bind and --port need --listen or a HOST");
  }
  const Findings findings =
      args.listen || connects ? judge_path(examine_path(args.path)) : check_host();
  const std::string error = first_fault(findings, args.strict ? kWarning : kFailure);
  args.json ? print_json(findings, error) : print_table(findings);
  return conclude(error);
}

}  // namespace

Command command() {
  const std::vector<Option> options = {
      {"HOST", "NAME", "Where 'weft doctor --listen' runs; without it, this host is checked",
       into(args.path.host, parse_host)},
      flag("--listen", "Be the other end of one 'weft doctor HOST', then exit", args.listen),
      {"--port", "PORT", "The listener's TCP port; 0 takes a free one (default: 19876)",
       into(args.path.port, parse_port)},
      {"--bind", "ADDRESS", "The local address to listen on or connect from, and to test",
       into(args.path.bind, parse_host)},
      {"--timeout", "TIME", "Fail after this long without an answer (default: 5s)",
       into(args.path.timeout, parse_period)},
      flag("--strict", "Count warnings as failures", args.strict),
      flag("--json", "Print one JSON document in place of the table", args.json),
  };
  return {.name = "doctor",
          .summary = "Check this host, or the path to another, and say how to mend each fault",
          .examples =
              "  weft doctor\n"
              "  weft doctor --listen               (on host b)\n"
              "  weft doctor b                      (on host a)\n"
              "  weft doctor --strict --json",
          .options = options,
          .run = run};
}

}  // namespace weft::cli::doctor
