#pragma once

#include <memory>

#include "cli/common/command.hpp"

namespace weft::cli {

std::unique_ptr<Command> make_mr_reg_command();

}  // namespace weft::cli
