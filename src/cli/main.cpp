#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/json.hpp"
#include "cli/common/terminal.hpp"

namespace weft::cli {
namespace {

void print_help() {
  fmt::print(
      "Weft is a libfabric provider: shared memory within a host, UDP or RDMA between hosts.\n"
      "Usage: weft COMMAND [OPTIONS]\n\nCommands:\n");
  for (const Command& command : all_commands())
    fmt::print("  {:<12}{}\n", command.name, command.summary);
  fmt::print(
      "\nOptions:\n"
      "  -h,--help   Print this help; after a command, that command's\n"
      "  --version   Print the version\n\n"
      "Examples:\n"
      "  weft run -- mpirun -n 4 ./app\n"
      "  weft doctor\n"
      "  weft bench -p weft -p tcp\n");
}

bool has_flag(std::span<const std::string> words, const std::string& flag) {
  return std::ranges::any_of(
      words, [&](const std::string& word) { return word == flag || word.starts_with(flag + '='); });
}

// Blank if the words name none.
Command find_command(std::span<const std::string> words) {
  for (const Command& command : all_commands()) {
    if (!words.empty() && command.name == words.front()) return command;
  }
  return {};
}

int run_without_command(std::span<const std::string> words) {
  if (words.empty()) throw UsageError("no command given; see weft --help");
  const std::string& name = words.front();
  if (name == "-h" || name == "--help") {
    print_help();
  } else if (name == "--version") {
    fmt::print("{}\n", version_line());
  } else if (name == "--json") {
    throw UsageError("--json comes after a command, as in weft info --json");
  } else {
    throw UsageError(fmt::format("unknown {} '{}'; see weft --help",
                                 name.starts_with('-') ? "option" : "command", name));
  }
  return kExitSuccess;
}

// Sets `json` from the words alone, so that it is right even if they cannot be parsed.
int dispatch(std::span<const std::string> words, bool& json) {
  const Command command = find_command(words);
  const bool known = command.run != nullptr;
  json = command.program == nullptr && has_flag(words, "--json");  // not a program's own
  if (json && has_flag(words, "--version") && (known || words.front().starts_with('-'))) {
    print_document("");
    return kExitSuccess;
  }
  if (!known) return run_without_command(words);
  return parse_arguments(command, words.subspan(1)) ? command.run() : kExitSuccess;
}

// Debian's libfabric links libinfinipath, which takes these signals as it loads: it would turn
// each into exit status 1, and leave a backtrace file in the current folder.
void restore_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT}) {
    if (std::signal(number, SIG_DFL) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

int run_main(std::span<const std::string> words) {
  restore_signals();
  bool json = false;
  try {
    const int status = dispatch(words, json);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw_errno("cannot write the output");
    return status;
  } catch (const std::exception& error) {
    print_error(error.what());
    if (json) print_document(error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailure;
  }
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  try {
    return weft::cli::run_main(std::vector<std::string>(argv + 1, argv + argc));
  } catch (...) {
    return weft::cli::kExitFailure;  // even the report of a failure has failed
  }
}
