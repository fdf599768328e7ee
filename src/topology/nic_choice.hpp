// Which NIC a process should use. It is a pure function, so every process can work out any other's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "topology/machine.hpp"

struct fi_info;

namespace weft::topology {

struct Nic {
  // A device or a libfabric domain: "eth0", "mlx5_0", "rdmap16s27-rdm". It locates the NIC when
  // there is no PCI address.
  std::string name;
  std::string kind;  // NICs are interchangeable if this is equal
  std::optional<PciAddress> pci;
};

// How far a launcher says that a device is from the process.
struct DeviceDistance {
  std::string name;
  unsigned distance = 0;
};

struct Process {
  CpuSet binding;           // empty if unbound
  uint32_t local_rank = 0;  // among the job's processes on this host

  // The rank among the processes on the same package, if the launcher gives it. Otherwise it is
  // worked out from `local_bindings`, and failing that the local rank stands in.
  std::optional<uint32_t> package_rank;
  std::span<const CpuSet> local_bindings;  // by local rank; may be empty

  std::vector<DeviceDistance> distances;
  std::optional<PciAddress> gpu;  // to be near this, rather than near the binding
};

struct NicChoice {
  enum class Rule { kOnlyOne, kNearGpu, kLauncherDistance, kNearCpus, kUnbound, kNoPciData };

  size_t index = 0;  // into the list of NICs
  Rule rule = Rule::kOnlyOne;
  std::string reason;
};

// Null if the machine's description lacks the NIC.
const Part* locate(const Machine& machine, const Nic& nic);

// Chooses among the NICs of the same kind as the first, so list the preferred one first. A name
// that is repeated counts once. Throws Error if there is no NIC, or if the machine has PCI data and
// no such GPU.
NicChoice choose_nic(const Machine& machine, std::span<const Nic> nics, const Process& process);

// The NIC behind an entry from fi_getinfo. Two are of one kind if they have the same provider,
// fabric and model.
Nic nic_of(const fi_info& entry);

}  // namespace weft::topology
