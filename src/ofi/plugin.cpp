#include "ofi/plugin.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "ofi/info.hpp"

namespace weft::ofi {

std::string library_of(void* function) {
  Dl_info library{};
  if (dladdr(function, &library) == 0) return {};
  std::error_code error;
  const std::string file = std::filesystem::canonical(library.dli_fname, error);
  return error ? library.dli_fname : file;
}

std::string libfabric_file() {
  return library_of(reinterpret_cast<void*>(&fi_version));
}

std::string plugin_folder_beside(const std::string& library) {
  return library.empty() ? "" : library.substr(0, library.rfind('/') + 1) + "libfabric";
}

// To libfabric, a leading '@' asks for discovery order, and "+FILE" is a file, not a folder.
std::string search_path_with(const std::string& folder) {
  const char* variable = std::getenv("FI_PROVIDER_PATH");
  const bool in_order = variable != nullptr && *variable == '@';
  std::istringstream given(variable == nullptr ? "" : variable + (in_order ? 1 : 0));
  std::string path = (in_order ? "@" : "") + folder;
  bool names_folder = false;
  for (std::string entry; std::getline(given, entry, ':');) {
    if (entry.empty()) continue;
    names_folder |= !entry.starts_with('+');
    if (entry != folder) path += ":" + entry;
  }
  const std::string usual = plugin_folder_beside(libfabric_file());
  return names_folder || usual == folder ? path : path + ":" + usual;
}

bool weft_is_loaded() {
  return std::ranges::count(provider_names(), kWeft) != 0;
}

}  // namespace weft::ofi
