#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::mr_reg {

Command command();

}  // namespace weft::cli::mr_reg
