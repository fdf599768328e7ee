#pragma once

#include <memory>

#include "cli/command.hpp"

namespace weft::cli {

std::unique_ptr<Command> make_mr_reg_command();

}  // namespace weft::cli
