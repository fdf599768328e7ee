#include "cli/common/installation.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "cli/common/text.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

fs::path plugin_folder() {
  return (fs::read_symlink("/proc/self/exe").parent_path() / WEFT_PLUGIN_DIR).lexically_normal();
}

// libfabric searches the folder "libfabric" beside itself, unless FI_PROVIDER_PATH names others.
fs::path default_folder() {
  const fs::path library = libfabric_file();
  return library.empty() ? library : library.parent_path() / "libfabric";
}

}  // namespace

std::string weft_version() {
  return WEFT_VERSION;
}

std::string libfabric_version() {
  return fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

std::string libfabric_file() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&fi_version), &library) == 0) return {};
  return fs::weakly_canonical(library.dli_fname);
}

std::string version_line() {
  return fmt::format("weft {} (libfabric {})", weft_version(), libfabric_version());
}

std::string plugin_file() {
  return plugin_folder() / "libweft-fi.so";
}

std::string provider_path() {
  const char* variable = std::getenv("FI_PROVIDER_PATH");
  std::string_view given = variable != nullptr ? variable : "";

  // To libfabric, a leading '@' asks for discovery order, and "+FILE" is a file, not a folder.
  const bool in_order = given.starts_with('@');
  std::vector<std::string> entries = split(given.substr(in_order ? 1 : 0), ':');
  if (std::all_of(entries.begin(), entries.end(),
                  [](const std::string& entry) { return entry.starts_with('+'); })) {
    entries.push_back(default_folder());
  }
  const std::string ours = plugin_folder();
  std::erase(entries, ours);
  entries.insert(entries.begin(), ours);
  return (in_order ? "@" : "") + join(entries, ":");
}

}  // namespace weft::cli
