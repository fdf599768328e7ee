// What makes MPI libraries, and libfabric itself, use one provider and nothing else.
//
// The program may be a script that calls any launcher, so all is said through the environment, to
// every MPI at once. Each ignores the others' variables.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace weft::cli {

struct Launch {
  std::map<std::string, std::string> variables;  // to set on top of this process's
  std::vector<std::string> program;
  std::vector<std::string> warnings;
};

Launch plan_launch(const std::string& provider, std::vector<std::string> program);

}  // namespace weft::cli
