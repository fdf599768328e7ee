#pragma once

#include "cli/bench/command.hpp"
#include "cli/doctor/command.hpp"
#include "cli/info/command.hpp"
#include "cli/mr_reg/command.hpp"
#include "cli/nic/command.hpp"
#include "cli/run/command.hpp"
#include "cli/top/command.hpp"

namespace weft::cli {

// In the order of the help and the manual.
inline std::vector<Command> all_commands() {
  return {run::command(), info::command(),  doctor::command(), top::command(),
          nic::command(), bench::command(), mr_reg::command()};
}

}  // namespace weft::cli
