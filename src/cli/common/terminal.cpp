#include "cli/common/terminal.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/common/command.hpp"

namespace weft::cli {
namespace {

bool is_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) == 1 && get_env("TERM") != "dumb";
}

void print_diagnostic(Style style, std::string_view label, std::string_view cause) {
  const std::string line =
      fmt::format("weft: {} {}\n", styled(stderr, style, label), printable(cause));
  std::fputs(line.c_str(), stderr);
}

}  // namespace

std::string styled(std::FILE* stream, Style style, std::string_view text) {
  if (!is_terminal(stream) || !get_env("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\033[{}m{}\033[0m", static_cast<int>(style), text);
}

void print_error(std::string_view cause) {
  print_diagnostic(Style::kRed, "error:", cause);
}

void print_warning(std::string_view cause) {
  print_diagnostic(Style::kYellow, "warning:", cause);
}

int conclude(std::string_view error) {
  if (error.empty()) return kExitSuccess;
  std::fflush(stdout);
  print_error(error);
  return kExitFailure;
}

void show_screen(const Strings& lines) {
  std::string text = join(lines, "\n") + "\n\n";
  if (is_terminal(stdout)) {
    winsize window{};
    const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 2;
    const size_t room = known ? window.ws_row - 1U : lines.size();
    Strings shown = lines;
    if (lines.size() > room) {
      shown.resize(room);
      shown.back() = fmt::format("... and {} more lines", lines.size() - room + 1);
    }
    // Long lines are cut at the edge, where they would otherwise push the top off the screen.
    text = "\033[H\033[J\033[?7l" + join(shown, "\n") + "\033[?7h\n";
  }
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw_errno("cannot write the output");
  }
}

void ProgressLine::show(std::string_view text) {
  if ((text.empty() && !visible_) || !is_terminal(stderr)) return;
  visible_ = !text.empty();

  // A line that wrapped could not be overwritten.
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1) {
    text = text.substr(0, window.ws_col - 1);
  }
  std::fputs(fmt::format("\r{}\033[K", printable(text)).c_str(), stderr);
}

}  // namespace weft::cli
