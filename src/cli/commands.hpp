#pragma once

#include <memory>
#include <vector>

#include "cli/common/command.hpp"

namespace weft::cli {

// In the order of the help and the manual.
std::vector<std::unique_ptr<Command>> all_commands();

}  // namespace weft::cli
