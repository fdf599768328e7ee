#pragma once

#include "cli/nic/plan.hpp"

namespace weft::cli::nic {

void print_text(const Plan& plan);
void print_json(const Plan& plan);

}  // namespace weft::cli::nic
