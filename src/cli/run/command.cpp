#include "cli/run/command.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/common/capture.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/option_values.hpp"
#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"
#include "cli/common/variables.hpp"
#include "cli/run/explain.hpp"
#include "cli/run/launch.hpp"

namespace weft::cli {
namespace {

// As shells have them.
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

// Finds here, once, what every rank would otherwise report as "No data available".
void check_weft() {
  const std::string file = plugin_file();
  if (access(file.c_str(), R_OK) != 0) throw_errno("cannot read the plug-in " + file);
  if (file.find(':') != std::string::npos) {
    throw Error(EINVAL, fmt::format("libfabric cannot search a path with a colon: {}", file));
  }
  Settings::from_environment();
  warn_of_unknown_variables();
}

void set_variable(const std::string& name, const std::string& value) {
  if (setenv(name.c_str(), value.c_str(), 1) != 0) throw_errno("cannot set " + name);
}

int start(const Launch& launch) {
  for (const auto& [name, value] : launch.variables) set_variable(name, value);
  for (const SecretVariable& secret : launch.secrets) set_variable(secret.name, secret.value);
  try {
    execute(launch.program);
  } catch (const Error& error) {
    print_error(error.what());
    return error.code() == ENOENT ? kExitNotFound : kExitCannotRun;
  }
}

void print_environment(const Launch& launch) {
  for (const std::string& name : launch.removed) fmt::print("unset {}\n", shell_word(name));
  for (const auto& [name, value] : launch.variables) {
    fmt::print("export {}={}\n", name, shell_word(value));
  }
  for (const SecretVariable& secret : launch.secrets) fmt::print("{}\n", secret.shell_command);
}

class RunCommand final : public Command {
 public:
  Syntax syntax() override {
    return {.name = "run",
            .summary = "Run an MPI launcher, or any libfabric program, on Weft",
            .examples =
                "  weft run -- mpirun -n 4 ./app\n"
                "  weft run -- ./job-script.sh\n"
                "  weft run --provider tcp -- mpiexec -hosts a,b ./app\n"
                "  weft run --explain -- mpirun\n"
                "  eval \"$(weft run --print-env)\"",
            .options = {{"-p,--provider", "NAME", "Use this libfabric provider in place of weft",
                         [this](const std::string& name) { provider_ = parse_provider(name); }},
                        flag("--print-env",
                             "Print the variables as shell commands, and run nothing", print_),
                        flag("--explain",
                             "Say which path the launcher's MPI would take, and run nothing",
                             explain_)},
            .program = &program_};
  }

  int run() override {
    if (print_ && explain_) throw UsageError("choose one of --print-env and --explain");
    if (program_.empty() && !print_ && !explain_)
      throw UsageError("nothing to run: weft run -- PROGRAM [ARGUMENT...]");
    if (provider_ == ofi::kWeft) check_weft();
    const Launch launch = plan_launch(provider_, print_ ? std::vector<std::string>() : program_);
    for (const std::string& warning : launch.warnings) print_warning(warning);
    if (explain_) {
      explain(launch);
    } else if (print_) {
      print_environment(launch);
    } else {
      return start(launch);
    }
    return kExitSuccess;
  }

 private:
  std::string provider_ = ofi::kWeft;
  bool print_ = false;
  bool explain_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() {
  return std::make_unique<RunCommand>();
}

}  // namespace weft::cli
