#include "cli/common/installation.hpp"

#include <fmt/core.h>
#include <rdma/fabric.h>

#include <filesystem>

namespace weft::cli {
namespace {

std::string beside_command(const char* folder) {
  const auto command = std::filesystem::read_symlink("/proc/self/exe");
  return (command.parent_path() / folder).lexically_normal();
}

std::string plugin_folder() {
  return beside_command(WEFT_PLUGIN_DIR);
}

}  // namespace

std::string weft_version() {
  return WEFT_VERSION;
}

std::string libfabric_version() {
  return fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

std::string version_line() {
  return fmt::format("weft {} (libfabric {})", weft_version(), libfabric_version());
}

std::string plugin_file() {
  return plugin_folder() + ofi::kPluginName;
}

std::string provider_path() {
  return ofi::search_path_with(plugin_folder());
}

std::string component_path(const std::optional<std::string>& given) {
  const std::string folder = beside_command(WEFT_COMPONENT_DIR);
  if (!std::filesystem::exists(folder + "/mca_hook_weft.so")) return {};
  // Open MPI reads no further than the first folder that is missing, as the user's mostly is.
  if (!given) return "SYSTEM_DEFAULT:" + folder + ":USER_DEFAULT";
  return given->find(folder) != std::string::npos ? *given : folder + ":" + *given;
}

}  // namespace weft::cli
