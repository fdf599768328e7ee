// fill_manual TEMPLATE PAGE: writes a manual page. The commands' own syntax and the table of
// settings take the place of the lines @COMMANDS@ and @SETTINGS@, so the pages cannot fall behind.
#include <fmt/core.h>

#include <fstream>

#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "cli/commands.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {
namespace {

// As one line of text, in which nothing is a request and every dash can be pasted into a shell.
std::string roff(std::string_view text) {
  std::string line = text.starts_with('.') || text.starts_with('\'') ? "\\&" : "";
  for (const char letter : text) {
    if (letter == '\\') {
      line += "\\e";
    } else if (letter == '-') {
      line += "\\-";
    } else if (letter == '\'') {
      line += "\\(aq";
    } else {
      line += letter == '\n' ? ' ' : letter;
    }
  }
  return line;
}

std::string manual_section(const Command& command) {
  std::string usage = fmt::format("\\fBweft {}\\fR [\\fIOPTION\\fR]...", roff(command.name));
  std::string options;
  for (const Option& option : command.options) {
    const bool positional = !option.names.starts_with('-');
    if (positional) usage += fmt::format(" [\\fI{}\\fR]", roff(option.names));
    options +=
        fmt::format(".TP\n\\fB{}\\fR{}\n{}\n", roff(join(split(option.names, ','), ", ")),
                    positional || option.value.empty() ? "" : " \\fI" + roff(option.value) + "\\fR",
                    roff(option.help));
  }
  if (command.program != nullptr) usage += " \\-\\- \\fIPROGRAM\\fR [\\fIARGUMENT\\fR]...";
  std::string examples;
  for (const std::string& line : split(command.examples, '\n')) examples += roff(trim(line)) + "\n";
  return fmt::format(".SS weft {}\n{}\n.PP\n{}.\n{}.PP\nExamples:\n.IP\n.EX\n{}.EE\n",
                     roff(command.name), usage, roff(command.summary), options, examples);
}

std::string manual_entry(const Setting& setting) {
  return fmt::format(".TP\n.B FI_WEFT_{}\n{}\nAccepts {}.\nDefault: {}.\n", setting.name,
                     roff(setting.meaning), roff(setting.accepted),
                     setting.default_value.empty() ? "unset" : roff(setting.default_value));
}

std::string filled(const std::string& pattern) {
  constexpr std::string_view kVersion = "@VERSION@";
  std::string page;
  for (std::string line : split(pattern, '\n')) {
    if (line == "@COMMANDS@") {
      for (const Command& command : all_commands()) page += manual_section(command);
    } else if (line == "@SETTINGS@") {
      for (const Setting& setting : setting_table()) page += manual_entry(setting);
    } else {
      const size_t place = line.find(kVersion);
      if (place != std::string::npos) line.replace(place, kVersion.size(), weft_version());
      page += line + "\n";
    }
  }
  return page;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) try {
  const std::string pattern = argc == 3 ? weft::read_file(argv[1]) : "";
  if (pattern.empty())
    throw std::runtime_error("expected a readable template and the page to write");
  if (!(std::ofstream(argv[2]) << weft::cli::filled(pattern) << std::flush)) {
    throw std::runtime_error("cannot write the page");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fill_manual: %s\n", error.what());
  return 1;
}
