// What this copy of Weft is, and where its parts are.
#pragma once

#include <string>

namespace weft::cli {

inline constexpr const char* kWeftProvider = "weft";

std::string weft_version();

// Of the library that is loaded, such as "1.17".
std::string libfabric_version();
std::string libfabric_file();

// What --version prints.
std::string version_line();

// Where the plug-in belongs, given where this command is. The file may be missing.
std::string plugin_file();

// A value for FI_PROVIDER_PATH: the plug-in's folder, then all that libfabric would search now.
std::string provider_path();

}  // namespace weft::cli
