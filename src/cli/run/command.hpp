#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::run {

Command command();

}  // namespace weft::cli::run
