#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::bench {

Command command();

}  // namespace weft::cli::bench
