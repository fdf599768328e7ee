#pragma once

#include "cli/common/command.hpp"

namespace weft::cli::doctor {

Command command();

}  // namespace weft::cli::doctor
