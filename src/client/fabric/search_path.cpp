#include "client/fabric/search_path.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "client/fabric/handles.hpp"

namespace weft::client {
namespace {

constexpr const char* kPathVariable = "FI_PROVIDER_PATH";
constexpr const char* kPluginName = "/libweft-fi.so";

// The folder "libfabric" beside the library that holds `function`.
std::string plugin_folder_beside(void* function) {
  Dl_info library{};
  if (dladdr(function, &library) == 0) return {};
  const std::unique_ptr<char, void (*)(void*)> real(realpath(library.dli_fname, nullptr),
                                                    std::free);
  const std::string file = real != nullptr ? real.get() : library.dli_fname;
  return file.substr(0, file.rfind('/') + 1) + "libfabric";
}

std::string own_folder() {
  return plugin_folder_beside(reinterpret_cast<void*>(&offer_plugin));
}

bool has_plugin(const std::string& folder) {
  return access((folder + kPluginName).c_str(), R_OK) == 0;
}

std::string search_path() {
  const char* value = std::getenv(kPathVariable);
  return value != nullptr ? value : "";
}

}  // namespace

void offer_plugin() {
  if (!search_path().empty()) return;
  const std::string usual = plugin_folder_beside(reinterpret_cast<void*>(&fi_version));
  const std::string ours = own_folder();
  if (!has_plugin(usual) && has_plugin(ours)) {
    setenv(kPathVariable, (ours + ":" + usual).c_str(), 1);
  }
}

bool plugin_is_loaded() {
  fi_info* first = nullptr;
  if (fi_getinfo(kFabricVersion, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &first) != 0) {
    return false;
  }
  const Info providers(first);
  for (const fi_info* each = first; each != nullptr; each = each->next) {
    if (std::strcmp(each->fabric_attr->prov_name, "weft") == 0) return true;
  }
  return false;
}

std::string why_plugin_is_missing() {
  const std::string ours = own_folder();
  const std::string path = search_path();
  if (!has_plugin(ours)) {
    return fmt::format("libfabric has not loaded Weft, and there is no {}{}", ours, kPluginName);
  }
  if (!path.empty() && path.find(ours) == std::string::npos) {
    return fmt::format("libfabric has not loaded Weft: {} is '{}', which lacks {}", kPathVariable,
                       path, ours);
  }
  if (dlopen((ours + kPluginName).c_str(), RTLD_NOW) == nullptr) {
    return fmt::format("libfabric has not loaded Weft: {}", dlerror());
  }
  return fmt::format(
      "libfabric read its search path before libweft could add Weft to it: open the transport "
      "before anything else uses libfabric, or start the program with {}={}",
      kPathVariable, ours);
}

}  // namespace weft::client
