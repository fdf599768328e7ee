#pragma once

#include "base/settings.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {

// A setting as this process's environment has it.
struct Variable {
  const Setting& setting;
  std::string name;
  std::string value;  // the default unless it is set; never a secret
  bool set = false;
  bool valid = true;
};

std::vector<Variable> weft_variables();

// Variables that start with FI_WEFT_ and that nothing reads: typing errors, most likely.
Strings unknown_variables();
void warn_of_unknown_variables();

}  // namespace weft::cli
