// The plug-in's entry point.
#include <fmt/core.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <cerrno>
#include <string>
#include <utility>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "provider/core/guard.hpp"
#include "provider/info/info.hpp"
#include "provider/tables.hpp"

namespace weft::provider {
namespace {

void clean_up() {
  guard(engine::drain_at_exit);
  log::set_sink(nullptr);
}

// Not const: libfabric keeps its own flags in the context.
constinit fi_provider description{
    .version = FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR),
    .name = "weft",
    .getinfo = get_info,
    .fabric = open_fabric,
    .cleanup = clean_up,
};

fi_log_level level_of(log::Level level) {
  return level == log::Level::kWarn ? FI_LOG_WARN : FI_LOG_INFO;
}

bool log_enabled(log::Level level) {
  return fi_log_enabled(&description, level_of(level), FI_LOG_CORE) != 0;
}

void write_log(log::Level level, const std::string& line) {
  const int saved_errno = errno;
  fi_log(&description, level_of(level), FI_LOG_CORE, "weft", 0, "%s\n", line.c_str());
  errno = saved_errno;
}

constexpr log::Sink kSink{log_enabled, write_log};

// For `fi_info -e`. All are strings to libfabric, whose own parsers take fewer forms than ours.
void define_parameters() {
  for (const Setting& setting : setting_table()) {
    // That command prints each variable's value too.
    if (setting.secret && !get_env(fmt::format("FI_WEFT_{}", setting.name)).empty()) continue;
    const std::string help = fmt::format("{} Accepts {}. (default: {})", setting.meaning,
                                         setting.accepted, setting.default_value);
    fi_param_define(&description, std::string(setting.name).c_str(), FI_PARAM_STRING, "%s",
                    help.c_str());
  }
}

}  // namespace
}  // namespace weft::provider

extern "C" __attribute__((visibility("default"))) fi_provider* fi_prov_ini() {
  using namespace weft::provider;
  // The running library's version and not the headers': callers that ask for a later one skip us.
  description.fi_version = fi_version();
  weft::log::set_sink(&kSink);
  // The plug-in that answers to "tcp" calls this too.
  static bool defined = false;
  if (!std::exchange(defined, true)) guard(define_parameters);
  return &description;
}
