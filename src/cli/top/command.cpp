#include "cli/top/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "cli/option_values.hpp"
#include "cli/terminal.hpp"
#include "cli/top/report.hpp"

namespace weft::cli {
namespace top {
namespace {

class TopCommand final : public Command {
 public:
  Syntax syntax() override {
    using Text = const std::string&;
    return {
        .name = "top",
        .summary = "Watch your running endpoints: rates, queues, and who waits for whom",
        .examples =
            "  weft top\n"
            "  weft top --once --pid 4711\n"
            "  weft top --json\n"
            "  weft top --prometheus > weft.prom",
        .options = {flag("--once", "Print the table once, and exit", once_),
                    flag("--json", "Print one JSON document, and exit", json_),
                    flag("--prometheus", "Print Prometheus metrics, and exit", prometheus_),
                    {"--pid", "PID", "Show only this process; it may be repeated",
                     [this](Text text) {
                       processes_.insert(static_cast<pid_t>(parse_count_within(text, 1, INT_MAX)));
                     }},
                    {"-i,--interval", "TIME",
                     "The time over which rates are taken (default: 1s, or 250ms for one report)",
                     [this](Text text) { interval_ = parse_period(text); }},
                    {"--timeout", "TIME", "An endpoint is silent after this long (default: 1s)",
                     [this](Text text) { timeout_ = parse_period(text); }}}};
  }

  int run() override {
    if (json_ && prometheus_) throw UsageError("choose one of --json and --prometheus");
    Survey survey = take_survey(timeout_);
    for (const pid_t process : processes_) {
      if (std::none_of(survey.begin(), survey.end(),
                       [&](const EndpointView& view) { return view.process == process; })) {
        throw Error(ESRCH, fmt::format("process {} has no open endpoint of this user's", process));
      }
    }
    if (prometheus_) {
      print_prometheus(choose(survey));
      return kExitSuccess;
    }
    if (!once_ && !json_) watch(std::move(survey));
    if (!survey.empty()) survey = follow(survey, interval_.value_or(250ms));
    if (json_) {
      print_json(survey, choose(survey));
    } else {
      for (const std::string& line : screen_lines(survey, choose(survey))) std::puts(line.c_str());
    }
    return kExitSuccess;
  }

 private:
  Chosen choose(const Survey& survey) const {
    Chosen chosen;
    for (const EndpointView& view : survey) {
      if (processes_.empty() || processes_.contains(view.process)) chosen.push_back(&view);
    }
    return chosen;
  }

  Survey follow(const Survey& earlier, Duration interval) const {
    std::this_thread::sleep_for(interval);
    Survey survey = take_survey(timeout_);
    add_rates(survey, earlier);
    return survey;
  }

  [[noreturn]] void watch(Survey survey) const {
    for (;; survey = follow(survey, interval_.value_or(1s))) {
      show_screen(screen_lines(survey, choose(survey)));
    }
  }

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
