// What a subcommand is. To add one, derive from Command and list it in commands.cpp.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace weft::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// A command line that cannot be obeyed. Any other exception ends the command with kExitFailure.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Option {
  std::string names;  // "-p,--provider"; a name with no dash is an optional positional argument
  std::string value;  // what the help calls its value; empty for a flag
  std::string help;

  // Called for each use. It throws UsageError with the accepted forms.
  std::function<void(const std::string&)> accept;
};

inline Option flag(std::string names, std::string help, bool& given) {
  return {std::move(names), "", std::move(help), [&given](const std::string&) { given = true; }};
}

struct Syntax {
  std::string name;
  std::string summary;
  std::string examples;
  std::vector<Option> options;
  std::vector<std::string>* program = nullptr;  // if set, receives a trailing CMD [ARG...] as is
};

class Command {
 public:
  virtual ~Command() = default;

  // The options store their values in this object.
  virtual Syntax syntax() = 0;

  // Returns the exit status. A command that has a --json flag prints its document last: if it
  // throws, main prints one that holds the cause.
  virtual int run() = 0;
};

}  // namespace weft::cli
