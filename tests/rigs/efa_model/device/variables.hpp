#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "settings.hpp"

namespace efa_model {

// This process's EFA_MODEL_* variables, as NAME=VALUE lines.
std::string own_variables();

// A later line outranks an earlier one. Throws weft::Error for an unknown name or a bad value.
Settings parse_settings(std::string_view lines, pid_t process);

// EFA_MODEL_SEED, or a random one. Throws weft::Error.
uint64_t choose_seed();

}  // namespace efa_model
