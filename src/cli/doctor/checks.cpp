#include "cli/doctor/checks.hpp"

#include "cli/common/child.hpp"
#include "cli/common/providers.hpp"

namespace weft::cli::doctor {
namespace {

Settings settings_or_defaults() try { return Settings::from_environment(); } catch (const Error&) {
  return Settings::defaults();
}

// A check that throws becomes a warning, so that the others still run.
Finding attempt(const char* name, auto check) try {
  return named(name, check());
} catch (const Error& error) {
  return {kWarning, std::string("could not be checked: ") + error.what(), "", name};
}

// Scripts get the same list of checks whatever fails.
Findings without_interface(const Finding& interface) {
  const Finding skipped{kSkipped, "needs an interface"};
  return {named("interface", interface), named("endpoint", skipped), named("offload", skipped)};
}

Findings check_network(const Settings& settings, bool usable, ofi::InfoPtr& entries) {
  if (!usable) return without_interface({kSkipped, "needs the plug-in and valid settings"});
  use_own_plugin_unfiltered();
  try {
    entries = weft_entries();
  } catch (const Error& error) {
    return without_interface({kFailure, error.what(),
                              settings.interfaces.empty()
                                  ? "sudo ip link set lo up"
                                  : "name a usable one in FI_WEFT_IFACE, or unset that"});
  }
  return {named("interface", check_interface(*entries, settings)),
          named("endpoint", check_endpoint(*entries)),
          attempt("offload", [&] { return check_offload(*entries, settings); })};
}

}  // namespace

std::string in_child(const std::string& name, const std::function<std::string()>& work) {
  const Time deadline = Clock::now() + kChildTimeout;
  Child child(name, [&](FramedSocket& parent) { parent.send({0, work()}, deadline); });
  return child.receive(deadline).body;
}

std::string fault_in_child(const std::string& name, const std::function<void()>& work) {
  return in_child(name, [&]() -> std::string {
    try {
      work();
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  });
}

Findings check_host() {
  const Settings settings = settings_or_defaults();
  const Finding path = attempt("plugin-path", check_plugin_path);
  const Finding copy = attempt("direct-copy", [&] { return check_direct_copy(settings); });
  const Finding monitor = attempt("userfaultfd", [&] { return check_userfaultfd(settings); });
  const Finding gpus = attempt("gpu", check_gpus);
  const Finding mpi = attempt("mpi", check_mpi);

  const Finding plugin = named("plugin", check_plugin());
  const Finding variables = named("settings", check_settings());
  Findings findings = {named("libfabric", check_libfabric()), plugin, path, variables};
  ofi::InfoPtr entries;
  const bool usable = plugin.verdict != kFailure && variables.verdict != kFailure;
  for (Finding& finding : check_network(settings, usable, entries)) {
    findings.push_back(std::move(finding));
  }
  findings.insert(findings.end(),
                  {attempt("socket-buffers", [&] { return check_socket_buffers(settings); }), copy,
                   monitor, named("locked-memory", check_locked_memory()),
                   named("rdma", check_rdma(entries.get(), settings)), gpus, mpi});
  return findings;
}

}  // namespace weft::cli::doctor
