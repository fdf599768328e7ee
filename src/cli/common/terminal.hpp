// Output for people. Colour and progress appear only on a terminal.
#pragma once

#include <cstdio>
#include <string_view>

#include "cli/common/text.hpp"

namespace weft::cli {

// The values are the terminal's codes.
enum class Style { kBold = 1, kDim = 2, kRed = 31, kGreen = 32, kYellow = 33 };

// Plain `text` if `stream` is no terminal, or NO_COLOR is set.
std::string styled(std::FILE* stream, Style style, std::string_view text);

// One line on standard error.
void print_error(std::string_view cause);
void print_warning(std::string_view cause);

// Ends a command that has printed its report. Prints `error` unless it is empty, and returns the
// exit status.
int conclude(std::string_view error);

// Replaces what a terminal shows with as much of `lines` as fits. Elsewhere it adds them all.
void show_screen(const Strings& lines);

// A line on standard error that each update overwrites, and that is gone in the end.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show(""); }

  void show(std::string_view text);

 private:
  bool visible_ = false;
};

}  // namespace weft::cli
