#include "cli/top/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/common/option_values.hpp"
#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"
#include "cli/top/remote.hpp"
#include "cli/top/report.hpp"

namespace weft::cli {
namespace top {
namespace {

class TopCommand final : public Command {
 public:
  Syntax syntax() override {
    using Text = const std::string&;
    return {.name = "top",
            .summary = "Watch your running endpoints: rates, queues, and who waits for whom",
            .examples =
                "  weft top\n"
                "  weft top --once --pid 4711\n"
                "  weft top --hosts a,b\n"
                "  weft top --json\n"
                "  weft top --prometheus > weft.prom",
            .options = {
                flag("--once", "Print the table once, and exit", once_),
                flag("--json", "Print one JSON document, and exit", json_),
                flag("--prometheus", "Print Prometheus metrics, and exit", prometheus_),
                {"--pid", "PID", "Show only this process; it may be repeated",
                 [this](Text text) {
                   processes_.insert(static_cast<pid_t>(parse_count_within(text, 1, INT_MAX)));
                 }},
                {"--hosts", "HOST,...", "Show these hosts together, in place of this one",
                 [this](Text text) { add_hosts(text); }},
                {"--rsh", "COMMAND", "How to reach them, as COMMAND HOST PROGRAM... (default: ssh)",
                 [this](Text text) {
                   if (trim(text).empty()) throw UsageError("expected a command, such as ssh");
                   hosts_.shell = text;
                   has_shell_ = true;
                 }},
                {"-i,--interval", "TIME",
                 "The time over which rates are taken (default: 1s, or 250ms for one report)",
                 [this](Text text) { interval_ = parse_period(text); }},
                {"--timeout", "TIME", "An endpoint is silent after this long (default: 1s)",
                 [this](Text text) { timeout_ = parse_period(text); }}}};
  }

  int run() override {
    if (json_ && prometheus_) throw UsageError("choose one of --json and --prometheus");
    if (has_shell_ && hosts_.names.empty()) throw UsageError("--rsh needs --hosts");
    const bool remote = !hosts_.names.empty();
    Survey survey = remote ? follow({}, interval_.value_or(250ms)) : take_survey(timeout_);
    for (const pid_t process : processes_) {
      if (std::none_of(survey.begin(), survey.end(),
                       [&](const EndpointView& view) { return view.process == process; })) {
        throw Error(ESRCH, fmt::format("process {} has no open endpoint of this user's", process));
      }
    }
    if (!once_ && !json_ && !prometheus_) watch(std::move(survey));
    if (!prometheus_ && !remote && !survey.empty())
      survey = follow(survey, interval_.value_or(250ms));
    const std::string error = join(faults_, "; ");
    if (prometheus_) {
      print_prometheus(choose(survey));
    } else if (json_) {
      print_json(survey, choose(survey), error);
    } else {
      for (const std::string& line : screen_lines(survey, choose(survey))) std::puts(line.c_str());
    }
    return conclude(error);
  }

 private:
  // A launcher's list may have a count of slots after a name, and a name twice.
  void add_hosts(const std::string& list) {
    const std::vector<std::string> entries = split_list(list);
    if (entries.empty()) throw UsageError("expected host names, such as a,b");
    for (std::string name : entries) {
      if (std::count(name.begin(), name.end(), ':') == 1) name.resize(name.find(':'));
      if (name.empty() || name.starts_with('-'))
        throw UsageError("expected host names, such as a,b");
      if (std::count(hosts_.names.begin(), hosts_.names.end(), name) == 0)
        hosts_.names.push_back(name);
    }
  }

  Chosen choose(const Survey& survey) const {
    Chosen chosen;
    for (const EndpointView& view : survey) {
      if (processes_.empty() || processes_.contains(view.process)) chosen.push_back(&view);
    }
    return chosen;
  }

  Survey follow(const Survey& earlier, Duration interval) {
    faults_.clear();
    if (!hosts_.names.empty()) return survey_hosts(hosts_, interval, timeout_, faults_);
    std::this_thread::sleep_for(interval);
    Survey survey = take_survey(timeout_);
    add_rates(survey, earlier);
    return survey;
  }

  [[noreturn]] void watch(Survey survey) {
    const Duration interval = interval_.value_or(1s);
    while (true) {
      std::vector<std::string> lines = screen_lines(survey, choose(survey));
      for (const std::string& fault : faults_) lines.insert(lines.begin(), printable(fault));
      show_screen(lines);
      // A host that fails, or has no endpoint, answers at once.
      const Time next = Clock::now() + interval;
      survey = follow(survey, interval);
      std::this_thread::sleep_until(next);
    }
  }

  RemoteHosts hosts_;
  bool has_shell_ = false;
  std::vector<std::string> faults_;  // of the last survey
  bool once_ = false;
  bool json_ = false;
  bool prometheus_ = false;
  std::set<pid_t> processes_;
  std::optional<Duration> interval_;
  Duration timeout_ = 1s;
};

}  // namespace
}  // namespace top

std::unique_ptr<Command> make_top_command() {
  return std::make_unique<top::TopCommand>();
}

}  // namespace weft::cli
