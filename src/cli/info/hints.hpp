// Hints from the command line, one by one, so that each can be tried alone.
#pragma once

#include <rdma/fabric.h>

#include <functional>
#include <string>
#include <vector>

#include "cli/common/command.hpp"

namespace weft::cli::info {

struct Hint {
  std::string option;  // "--caps"
  std::string value;   // "FI_TAGGED"
  std::function<void(fi_info&)> apply;

  // For a hint that lists what the caller tolerates: what an entry needs beyond that.
  std::function<std::string(const fi_info&)> lack;

  std::string text() const { return option + " " + value; }
};

std::vector<Option> hint_options(std::vector<Hint>& hints);

}  // namespace weft::cli::info
