// Where libfabric looks for Weft's plug-in. It reads FI_PROVIDER_PATH once, at its first call.
#pragma once

#include <string>

namespace weft::ofi {

inline constexpr const char* kWeft = "weft";
inline constexpr const char* kPluginName = "/libweft-fi.so";

// The real path of the shared library that holds `function`. Empty if unknown.
std::string library_of(void* function);
std::string libfabric_file();

// The folder "libfabric" beside a library. By default, libfabric searches the one beside itself.
std::string plugin_folder_beside(const std::string& library);

// A value for FI_PROVIDER_PATH: `folder`, then all that libfabric would search otherwise.
std::string search_path_with(const std::string& folder);

bool weft_is_loaded();

}  // namespace weft::ofi
