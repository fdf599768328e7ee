#pragma once

#include <string>

namespace weft::cli::info {

// Prints Weft's devices, limits and settings, or as much of that as can be had. Returns why Weft
// cannot be used here, or nothing.
std::string print_overview(bool json);

}  // namespace weft::cli::info
