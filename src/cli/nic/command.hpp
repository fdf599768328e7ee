#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::nic {

Command command();

}  // namespace weft::cli::nic
