#pragma once

#include <memory>

#include "cli/command.hpp"

namespace weft::cli {

std::unique_ptr<Command> make_nic_command();

}  // namespace weft::cli
