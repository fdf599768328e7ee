#pragma once

#include <span>
#include <string>

#include "cli/common/command.hpp"

namespace weft::cli {

// Hands the words after the subcommand's name to its options. Returns false if they asked for the
// help or the version, which is then printed. Throws UsageError.
bool parse_arguments(const Command& command, std::span<const std::string> words);

}  // namespace weft::cli
