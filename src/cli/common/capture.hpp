#pragma once

#include "base/time.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {

struct Captured {
  std::string output;
  std::string errors;
  bool in_time = false;
};

// Runs the commands side by side, with no input, and ends those that outlast `timeout`. Each is
// looked up on PATH. Call it before this process has a second thread.
std::vector<Captured> capture_all(const std::vector<Strings>& commands, Duration timeout);

// execvp(3). Throws Error.
[[noreturn]] void execute(Strings command);

}  // namespace weft::cli
