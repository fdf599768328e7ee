#include <sys/uio.h>
#include <unistd.h>

#include "base/files.hpp"
#include "cli/common/child.hpp"
#include "cli/common/text.hpp"
#include "cli/doctor/checks.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::cli::doctor {

// Between siblings, as ranks are: Yama lets a parent do what it denies to them.
Finding check_direct_copy(const Settings& settings) {
  if (settings.shm_direct == Settings::Choice::kNo) {
    return {kSkipped, "turned off by FI_WEFT_SHM_DIRECT"};
  }
  const Time deadline = Clock::now() + kChildTimeout;
  Child owner("the process to copy from", [&](FramedSocket& parent) {
    parent.send({0, body_of(getpid())}, deadline);
    parent.receive(deadline);
  });
  const auto process = owner.receive(deadline).as<pid_t>();
  const std::string fault = fault_in_child("the process that copies", [&] {
    Time copy;
    const iovec into{&copy, sizeof copy};
    const iovec from{const_cast<Time*>(&deadline), sizeof deadline};
    if (process_vm_readv(process, &into, 1, &from, 1, 0) < 0) throw_errno("process_vm_readv");
    if (copy != deadline) throw Error(EIO, "process_vm_readv gives the wrong bytes");
  });
  if (fault.empty()) return {kOk, "processes may copy from each other"};
  const std::string scope = read_line("/proc/sys/kernel/yama/ptrace_scope");
  return {kWarning, fault + ", so large local transfers take two copies",
          scope.empty() || scope == "0"
              ? "allow process_vm_readv and process_vm_writev: in Docker, --cap-add SYS_PTRACE"
              : "sudo sysctl -w kernel.yama.ptrace_scope=0"};
}

Finding check_gpus() {
  Strings usable;
  Strings faults;
  for (const memory::device::Vendor& vendor : memory::device::kVendors) {
    const std::string fault =
        fault_in_child(std::string(vendor.name), [&] { memory::device::open_runtime(vendor); });
    if (fault.empty()) {
      usable.emplace_back(vendor.name);
    } else {
      faults.push_back(fault);
    }
  }
  if (!usable.empty()) return {kOk, "a device is ready in " + join(usable, " and ")};
  // Many systems have the runtimes but no GPU, so warn only if a driver is loaded.
  if (access("/dev/nvidiactl", F_OK) != 0 && access("/dev/kfd", F_OK) != 0) {
    return {kSkipped, "no GPU runtime has a device"};
  }
  return {kWarning, "a GPU driver is loaded, but " + join(faults, "; "),
          "install the vendor's runtime, and put its folder in LD_LIBRARY_PATH"};
}

}  // namespace weft::cli::doctor
