#include "cli/common/installation.hpp"

#include <fmt/core.h>
#include <rdma/fabric.h>

#include <filesystem>

namespace weft::cli {
namespace {

std::string plugin_folder() {
  const auto command = std::filesystem::read_symlink("/proc/self/exe");
  return (command.parent_path() / WEFT_PLUGIN_DIR).lexically_normal();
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

}  // namespace weft::cli
