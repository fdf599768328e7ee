#include "cli/run/command.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "cli/installation.hpp"
#include "cli/option_values.hpp"
#include "cli/run/launch.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "cli/variables.hpp"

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

int execute(Launch& launch) {
  for (const auto& [name, value] : launch.variables) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) throw_errno("cannot set " + name);
  }
  std::vector<char*> words;
  words.reserve(launch.program.size() + 1);
  for (std::string& word : launch.program) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());

  const int cause = errno;
  print_error(fmt::format("cannot run '{}': {}", launch.program.front(), errno_text(cause)));
  return cause == ENOENT ? kExitNotFound : kExitCannotRun;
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
                "  eval \"$(weft run --print-env)\"",
            .options = {{"-p,--provider", "NAME", "Use this libfabric provider in place of weft",
                         [this](const std::string& name) { provider_ = parse_provider(name); }},
                        flag("--print-env",
                             "Print the variables as shell commands, and run nothing", print_)},
            .program = &program_};
  }

  int run() override {
    if (program_.empty() && !print_)
      throw UsageError("nothing to run: weft run -- PROGRAM [ARGUMENT...]");
    if (equal_ignoring_case(provider_, kWeftProvider)) check_weft();
    Launch launch = plan_launch(provider_, print_ ? std::vector<std::string>() : program_);
    for (const std::string& warning : launch.warnings) print_warning(warning);
    if (!print_) return execute(launch);
    for (const auto& [name, value] : launch.variables) {
      fmt::print("export {}={}\n", name, shell_word(value));
    }
    return kExitSuccess;
  }

 private:
  std::string provider_ = kWeftProvider;
  bool print_ = false;
  std::vector<std::string> program_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() {
  return std::make_unique<RunCommand>();
}

}  // namespace weft::cli
