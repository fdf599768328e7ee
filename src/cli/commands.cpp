#include "cli/commands.hpp"

#include "cli/bench/command.hpp"
#include "cli/doctor/command.hpp"
#include "cli/info/command.hpp"
#include "cli/mr_reg/command.hpp"
#include "cli/nic/command.hpp"
#include "cli/run/command.hpp"
#include "cli/top/command.hpp"

namespace weft::cli {

std::vector<std::unique_ptr<Command>> all_commands() {
  std::vector<std::unique_ptr<Command>> commands;
  commands.push_back(make_run_command());
  commands.push_back(make_info_command());
  commands.push_back(make_doctor_command());
  commands.push_back(make_top_command());
  commands.push_back(make_nic_command());
  commands.push_back(make_bench_command());
  commands.push_back(make_mr_reg_command());
  return commands;
}

}  // namespace weft::cli
