#include <fmt/core.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/settings.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"
#include "cli/common/variables.hpp"
#include "cli/doctor/checks.hpp"

namespace weft::cli::doctor {
namespace {

// The plug-in that libfabric loads by itself, in this environment. Empty if there is none.
std::string plugin_found_by_libfabric() {
  if (!ofi::weft_is_loaded()) return {};
  std::string found;
  for (const std::string& line : split(read_file("/proc/self/maps"), '\n')) {
    if (!line.ends_with(ofi::kPluginName)) continue;
    std::error_code ignored;
    found = line.substr(line.find('/'));
    if (std::filesystem::equivalent(found, plugin_file(), ignored)) return plugin_file();
  }
  return found;
}

// A path that is set and holds no plug-in at all is most likely a mistake.
bool leads_to_no_plugin(const std::string& path) {
  for (const std::string& entry : split(path.substr(path.starts_with('@') ? 1 : 0), ':')) {
    if (entry.starts_with('+')) return false;
    for (const std::string& name : list_folder(entry)) {
      if (name.ends_with("fi.so")) return false;
    }
  }
  return !path.empty();
}

}  // namespace

Finding check_libfabric() {
  const std::string found = fmt::format("{} at {}", libfabric_version(), ofi::libfabric_file());
  if (fi_version() >= FI_VERSION(1, 17)) return {kOk, found};
  return {kFailure, found + " is too old",
          "install libfabric 1.17 or later, and put its folder first in LD_LIBRARY_PATH"};
}

Finding check_plugin() {
  try {
    require_plugin();
    return {kOk, plugin_file() + " loads"};
  } catch (const Error& error) {
    return {kFailure, error.what(),
            "install Weft again, and move its bin and lib folders only together"};
  }
}

Finding check_plugin_path() {
  const std::string found = in_child("libfabric's search", plugin_found_by_libfabric);
  const std::string path = get_env("FI_PROVIDER_PATH");
  const std::string filter = get_env("FI_PROVIDER");
  const std::string fix = fmt::format("export FI_PROVIDER_PATH={}, or start programs with weft run",
                                      shell_word(provider_path()));
  if (found.empty()) {
    const bool wanted =
        !filter.empty() && !filter.starts_with('^') && allowed_by_filter(ofi::kWeft);
    return {wanted || leads_to_no_plugin(path) ? kFailure : kWarning,
            fmt::format("the plug-in is not on libfabric's path ({}), so only weft run finds it",
                        path.empty() ? "FI_PROVIDER_PATH is not set" : "FI_PROVIDER_PATH=" + path),
            fix};
  }
  if (found != plugin_file()) {
    return {kWarning, "libfabric finds another copy of Weft: " + found, fix};
  }
  if (!allowed_by_filter(ofi::kWeft)) {
    return {kWarning, fmt::format("FI_PROVIDER={} hides Weft", filter),
            "export FI_PROVIDER=weft, or start programs with weft run"};
  }
  return {kOk, "libfabric finds the plug-in by itself"};
}

Finding check_settings() {
  Strings given;
  for (const Variable& one : weft_variables()) {
    if (!one.valid) {
      return {kFailure, fmt::format("{}='{}' is not valid", one.name, one.value),
              fmt::format("unset {}, or set it to {}", one.name, one.setting.accepted)};
    }
    if (one.set) given.push_back(one.name + "=" + one.value);
  }
  if (const Strings unknown = unknown_variables(); !unknown.empty()) {
    return {kWarning, "Weft has no setting " + join(unknown, " or "),
            "correct the name: weft info lists them all"};
  }
  return {kOk, given.empty() ? "all at their defaults" : join(given, " ")};
}

}  // namespace weft::cli::doctor
