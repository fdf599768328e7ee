// Subcommands and their options. cli/commands.hpp lists the subcommands.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>

#include "base/time.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// An invalid command line. Any other exception ends the command with kExitFailure.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Text = const std::string&;

struct Option {
  std::string names;  // "-p,--provider"; a name with no dash is an optional positional argument
  std::string value;  // what the help calls its value; empty for a flag
  std::string help;

  // Called for each use. It throws UsageError with the accepted forms.
  std::function<void(Text)> accept;
};

inline Option flag(std::string names, std::string help, bool& given) {
  return {std::move(names), "", std::move(help), [&given](Text) { given = true; }};
}

// An Option::accept that stores what `parse` makes of the value.
auto into(auto& field, auto parse) {
  return [&field, parse](Text text) { field = parse(text); };
}

// The options store their values in a static variable of the subcommand, which `run` reads.
struct Command {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Option> options;
  Strings* program = nullptr;  // if set, receives a trailing CMD [ARG...] as is

  // Returns the exit status. With --json, a command prints its document last: if it throws, main
  // prints one that holds the cause.
  int (*run)() = nullptr;
};

// Each throws UsageError with the accepted forms.
std::string parse_provider(std::string_view text);  // such as "tcp;ofi_rxm", into lower case
std::string parse_host(std::string_view text);
size_t parse_count_within(std::string_view text, size_t least, size_t most);
uint16_t parse_port(std::string_view text);
Duration parse_period(std::string_view text);  // from 1 ms to an hour

// Hands the words after the subcommand's name to its options. Returns false if they asked for the
// help or the version, which is then printed. Throws UsageError.
bool parse_arguments(const Command& command, std::span<const std::string> words);

}  // namespace weft::cli
