// The only user of CLI11, which is slow to compile.
#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/common/command.hpp"
#include "cli/common/installation.hpp"

namespace weft::cli {
namespace {

void add_option(CLI::App& app, const Option& option) {
  if (option.value.empty()) {
    const auto accept = [&option] { option.accept(""); };
    app.add_flag_callback(option.names, accept, option.help)->disable_flag_override();
    return;
  }
  const auto accept_each = [&option](const CLI::results_t& values) {
    for (const std::string& value : values) {
      try {
        option.accept(value);
      } catch (const UsageError& error) {
        const std::string name = option.names.substr(option.names.rfind(',') + 1);
        throw UsageError(fmt::format("{} '{}' is not valid: {}", name, value, error.what()));
      }
    }
    return true;
  };
  CLI::Option* added = app.add_option(option.names, accept_each, option.help);
  const bool positional = !option.names.starts_with('-');
  added->type_name(positional ? "" : option.value);
  if (!positional) added->take_all();
}

[[noreturn]] void refuse(const Command& command, std::string_view cause) {
  throw UsageError(fmt::format("{}; see weft {} --help", cause, command.name));
}

[[noreturn]] void refuse_word(const Command& command, const std::string& word) {
  refuse(command,
         fmt::format("{} '{}'", word.starts_with('-') ? "unknown option" : "unexpected argument",
                     word));
}

}  // namespace

bool parse_arguments(const Command& command, std::span<const std::string> words) {
  CLI::App app(command.summary, "weft " + command.name);
  app.footer("Examples:\n" + command.examples);
  app.set_version_flag("--version", version_line());
  for (const Option& option : command.options) add_option(app, option);

  // A program starts after "--" or at the first word that is no option, and CLI11 must not
  // interpret its words.
  const bool takes_program = command.program != nullptr;
  app.prefix_command(takes_program);
  // The usage line has no other place for what CLI11 does not parse.
  if (takes_program) app.get_formatter()->label("OPTIONS", "OPTIONS] -- PROGRAM [ARGUMENT...");
  const auto end = takes_program ? std::find(words.begin(), words.end(), "--") : words.end();
  try {
    app.parse(Strings(std::make_reverse_iterator(end), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    for (const std::string& word : app.remaining()) {
      if (word != "--" && (!takes_program || word.starts_with('-'))) refuse_word(command, word);
    }
    refuse(command, error.what());
  }
  if (!takes_program) return true;

  const Strings rest = app.remaining();
  if (!rest.empty() && rest.front().starts_with('-')) refuse_word(command, rest.front());
  const bool separated = rest.empty() && end != words.end();
  command.program->assign(separated ? end + 1 : end - std::ssize(rest), words.end());
  return true;
}

}  // namespace weft::cli
