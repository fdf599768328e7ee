#pragma once

#include <memory>

#include "cli/command.hpp"

namespace weft::cli {

std::unique_ptr<Command> make_top_command();

}  // namespace weft::cli
