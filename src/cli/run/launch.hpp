// What `weft run` changes for the program that it starts.
//
// The program may be a script that calls any launcher, so all is said through the environment, to
// every MPI at once. Each ignores the others' variables.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/settings.hpp"

namespace weft::cli::run {

// A variable whose value is never printed.
struct SecretVariable {
  std::string name;
  std::string value;
  std::string shell_command;  // sets it to such a value, and does not hold one
};

struct Launch {
  std::map<std::string, std::string> variables;  // to set on top of this process's
  std::vector<SecretVariable> secrets;
  std::vector<std::string> removed;  // an earlier run's variables, which this process has unset
  std::vector<std::string> program;
  std::vector<std::string> warnings;

  // For --explain: what is chosen, and why.
  std::string open_mpi_path;
  std::string mpich_path;
  std::string key_source;

  std::string executable() const { return program.empty() ? "" : program.front(); }
};

// Each fills in a part of a Launch. command.cpp has their order.
void remove_earlier_additions(Launch& launch);
void add_job_key(Launch& launch, const Settings& settings);
void configure_mpich(Launch& launch, const std::string& provider);
void record_additions(Launch& launch);

}  // namespace weft::cli::run
