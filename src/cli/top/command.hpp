#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::top {

Command command();

}  // namespace weft::cli::top
