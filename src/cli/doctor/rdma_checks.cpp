#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"
#include "cli/doctor/checks.hpp"
#include "memory/monitor.hpp"

namespace weft::cli::doctor {
namespace {

constexpr const char* kRdmaFolder = "/sys/class/infiniband/";

bool has_rdma_device() {
  return !list_folder(kRdmaFolder).empty();
}

bool has_active_port(const std::string& device) {
  const std::string folder = kRdmaFolder + device + "/ports/";
  const Strings ports = list_folder(folder);
  return std::ranges::any_of(ports, [&](const std::string& port) {
    return read_line(folder + port + "/state").ends_with(" ACTIVE");
  });
}

bool may_open_rdma_device() {
  const Strings files = list_folder("/dev/infiniband");
  return std::ranges::any_of(files, [](const std::string& file) {
    return file.starts_with("uverbs") &&
           access(("/dev/infiniband/" + file).c_str(), R_OK | W_OK) == 0;
  });
}

// With only the verbs link allowed, the provider reports why it cannot use the devices.
std::string rdma_obstacle() {
  setenv("FI_WEFT_LINKS", "verbs", 1);
  try {
    weft_entries();
    return "see the checks above";
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const size_t but = text.find(", but ");
    return std::string(but == std::string_view::npos ? text : text.substr(but + 6));
  }
}

}  // namespace

Finding check_userfaultfd(const Settings& settings) {
  if (has_rdma_device() && memory::gpu_may_read_host_memory() && !settings.mr_cache_beside_gpus) {
    return {kWarning,
            "not used beside an NVIDIA GPU, so RDMA registers host memory for each transfer",
            "set FI_WEFT_MR_CACHE=always, unless GPU kernels read memory from malloc"};
  }
  const std::string fault = fault_in_child("the memory monitor", [] { memory::Monitor::shared(); });
  if (fault.empty()) return {kOk, "registrations can be cached"};
  if (!has_rdma_device()) {
    return {kSkipped, fault + "; only RDMA devices need it"};
  }
  return {kWarning, fault + ", so every RDMA transfer registers anew",
          "use Linux 5.11 or later (6.10 on arm64), and in a container a seccomp profile that "
          "allows userfaultfd"};
}

Finding check_locked_memory() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
    return {kOk, "unlimited"};
  }
  const std::string size = "limited to " + format_size(limit.rlim_cur);
  if (!has_rdma_device()) {
    return {kOk, size + ", and only RDMA devices need more"};
  }
  return {kWarning, size + ", which also limits RDMA registrations",
          limit.rlim_max == RLIM_INFINITY
              ? "ulimit -l unlimited"
              : "add '* - memlock unlimited' to /etc/security/limits.conf, and log in again"};
}

Finding check_rdma(const fi_info* entries, const Settings& settings) {
  Strings domains;
  for (; entries != nullptr; entries = entries->next) {
    if (entries->ep_attr->type == FI_EP_RDM && on_rdma_device(*entries)) {
      domains.emplace_back(entries->domain_attr->name);
    }
  }
  if (!domains.empty()) return {kOk, "Weft offers " + join(domains, ", ")};

  const Strings devices = list_folder(kRdmaFolder);
  if (devices.empty()) return {kSkipped, "this host has no RDMA device"};
  const auto unused = [&](const std::string& cause, const char* fix) -> Finding {
    return {kWarning, fmt::format("{} unused: {}", join(devices, ", "), cause), fix};
  };
  if (!settings.use_verbs) return {kSkipped, "FI_WEFT_LINKS leaves out verbs"};
  if (dlopen("libibverbs.so.1", RTLD_LAZY) == nullptr) {
    return unused("libibverbs.so.1 is missing", "sudo apt install libibverbs1 ibverbs-providers");
  }
  if (!may_open_rdma_device()) {
    return unused("no /dev/infiniband/uverbs* can be opened",
                  "sudo modprobe ib_uverbs; give a container --device /dev/infiniband");
  }
  if (std::ranges::none_of(devices, has_active_port)) {
    return unused("no port is active", "check the cable and the subnet manager: rdma link show");
  }
  return unused(rdma_obstacle(), "mend that, or export FI_WEFT_LINKS=shm,udp,tcp to do without");
}

}  // namespace weft::cli::doctor
