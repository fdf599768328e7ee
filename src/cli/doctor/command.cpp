#include "cli/doctor/command.hpp"

#include "cli/common/option_values.hpp"
#include "cli/common/terminal.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/doctor/path.hpp"

namespace weft::cli {
namespace doctor {
namespace {

class DoctorCommand final : public Command {
 public:
  Syntax syntax() override {
    using Text = const std::string&;
    return {
        .name = "doctor",
        .summary = "Check this host, or the path to another, and say how to mend each fault",
        .examples =
            "  weft doctor\n"
            "  weft doctor --listen               (on host b)\n"
            "  weft doctor b                      (on host a)\n"
            "  weft doctor --strict --json",
        .options = {
            {"HOST", "NAME", "Where 'weft doctor --listen' runs; without it, this host is checked",
             [this](Text text) { path_.host = parse_host(text); }},
            flag("--listen", "Be the other end of one 'weft doctor HOST', then exit", listen_),
            {"--port", "PORT", "The listener's TCP port; 0 takes a free one (default: 19876)",
             [this](Text text) { path_.port = parse_count_within(text, 0, UINT16_MAX); }},
            {"--bind", "ADDRESS", "The local address to listen on or connect from, and to test",
             [this](Text text) { path_.bind = parse_host(text); }},
            {"--timeout", "TIME", "Fail after this long without an answer (default: 5s)",
             [this](Text text) { path_.timeout = parse_period(text); }},
            flag("--strict", "Count warnings as failures", strict_),
            flag("--json", "Print one JSON document in place of the table", json_)}};
  }

  int run() override {
    const bool connects = !path_.host.empty();
    if (listen_ && connects) throw UsageError("--listen takes no HOST; see --bind");
    if (connects && path_.port == 0) throw UsageError("--port 0 is only for --listen");
    if (!listen_ && !connects && (!path_.bind.empty() || path_.port != PathOptions().port)) {
      throw UsageError("--bind and --port need --listen or a HOST");
    }
    const Findings findings = listen_ || connects ? judge_path(examine_path(path_)) : check_host();
    const std::string error =
        first_fault(findings, strict_ ? Verdict::kWarning : Verdict::kFailure);
    if (json_) {
      print_json(findings, error);
    } else {
      print_table(findings);
    }
    return conclude(error);
  }

 private:
  PathOptions path_;
  bool listen_ = false;
  bool strict_ = false;
  bool json_ = false;
};

}  // namespace
}  // namespace doctor

std::unique_ptr<Command> make_doctor_command() {
  return std::make_unique<doctor::DoctorCommand>();
}

}  // namespace weft::cli
