#include "cli/top/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"
#include "cli/top/remote.hpp"
#include "cli/top/report.hpp"

namespace weft::cli::top {
namespace {

struct {
  RemoteHosts hosts;
  bool once = false;
  bool json = false;
  bool prometheus = false;
  std::set<pid_t> processes;
  std::optional<Duration> interval;
  Duration timeout = 1s;
} args;

Strings host_faults;  // of the hosts that the last query did not reach

// A launcher's list may have a count of slots after a name, and a name twice.
void add_hosts(const std::string& list) {
  const Strings entries = split_list(list);
  if (entries.empty()) throw UsageError("expected host names, such as a,b");
  for (std::string name : entries) {
    if (std::ranges::count(name, ':') == 1) name.resize(name.find(':'));
    if (name.empty() || name.starts_with('-')) throw UsageError("expected host names, such as a,b");
    add_once(args.hosts.names, name);
  }
}

void add_process(Text id) {
  args.processes.insert(static_cast<pid_t>(parse_count_within(id, 1, INT_MAX)));
}

void set_shell(Text shell) {
  if (trim(shell).empty()) throw UsageError("expected a command, such as ssh");
  args.hosts.shell = shell;
}

ShownEndpoints select_shown(const Endpoints& all) {
  ShownEndpoints shown;
  for (const EndpointView& view : all) {
    if (args.processes.empty() || args.processes.contains(view.process)) shown.push_back(&view);
  }
  return shown;
}

Endpoints refresh(const Endpoints& earlier, Duration interval) {
  host_faults.clear();
  if (!args.hosts.names.empty())
    return query_hosts(args.hosts, interval, args.timeout, host_faults);
  std::this_thread::sleep_for(interval);
  Endpoints all = query_local(args.timeout);
  add_rates(all, earlier);
  return all;
}

[[noreturn]] void watch(Endpoints all) {
  const Duration interval = args.interval.value_or(1s);
  while (true) {
    Strings lines = screen_lines(all, select_shown(all));
    for (const std::string& fault : host_faults) lines.insert(lines.begin(), printable(fault));
    show_screen(lines);
    // A host that fails, or has no endpoint, answers at once.
    const Time next = Clock::now() + interval;
    all = refresh(all, interval);
    std::this_thread::sleep_until(next);
  }
}

int run() {
  if (args.json && args.prometheus) throw UsageError("choose one of --json and --prometheus");
  if (!args.hosts.shell.empty() && args.hosts.names.empty())
    throw UsageError("--rsh needs --hosts");
  const bool remote = !args.hosts.names.empty();
  Endpoints all = remote ? refresh({}, args.interval.value_or(250ms)) : query_local(args.timeout);
  for (const pid_t process : args.processes) {
    if (std::ranges::count(all, process, &EndpointView::process) == 0) {
      throw Error(ESRCH, fmt::format("process {} has no open endpoint of this user's", process));
    }
  }
  if (!args.once && !args.json && !args.prometheus) watch(std::move(all));
  if (!args.prometheus && !remote && !all.empty())
    all = refresh(all, args.interval.value_or(250ms));
  const std::string error = join(host_faults, "; ");
  if (args.prometheus) {
    print_prometheus(select_shown(all));
  } else if (args.json) {
    print_json(all, select_shown(all), error);
  } else {
    for (const std::string& line : screen_lines(all, select_shown(all))) std::puts(line.c_str());
  }
  return conclude(error);
}

}  // namespace

Command command() {
  const std::vector<Option> options = {
      flag("--once", "Print the table once, and exit", args.once),
      flag("--json", "Print one JSON document, and exit", args.json),
      flag("--prometheus", "Print Prometheus metrics, and exit", args.prometheus),
      {"--pid", "PID", "Show only this process; it may be repeated", add_process},
      {"--hosts", "HOST,...", "Show these hosts together, in place of this one", add_hosts},
      {"--rsh", "COMMAND", "How to reach them, as COMMAND HOST PROGRAM... (default: ssh)",
       set_shell},
      {"-i,--interval", "TIME",
       "The time over which rates are taken (default: 1s, or 250ms for one report)",
       into(args.interval, parse_period)},
      {"--timeout", "TIME", "An endpoint is silent after this long (default: 1s)",
       into(args.timeout, parse_period)},
  };
  return {.name = "top",
          .summary = "Watch your running endpoints: rates, queues, and who waits for whom",
          .examples =
              "  weft top\n"
              "  weft top --once --pid 4711\n"
              "  weft top --hosts a,b\n"
              "  weft top --json\n"
              "  weft top --prometheus > weft.prom",
          .options = options,
          .run = run};
}

}  // namespace weft::cli::top
