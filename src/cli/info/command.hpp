#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::info {

Command command();

}  // namespace weft::cli::info
