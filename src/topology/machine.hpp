// A described machine: the tree of its packages, PCI bridges and devices, as plain data.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/pci_address.hpp"

namespace weft::topology {

// The operating system's CPU numbers, in ascending order.
using CpuSet = std::vector<unsigned>;

// "0-3,8". Empty if the text is no such list.
std::optional<CpuSet> parse_cpus(std::string_view text);
std::string format_cpus(const CpuSet& cpus);

struct Part {
  // A group is anything between a package and its cores that has PCI devices of its own.
  enum class Type { kMachine, kPackage, kGroup, kBridge, kNic, kGpu };

  Type type = Type::kMachine;
  size_t parent = 0;    // an index into Machine::parts; the machine is its own parent
  unsigned number = 0;  // among the parts of its type
  CpuSet cpus;          // those that it holds, or that it is attached to
  std::optional<PciAddress> pci;
  std::string model;                    // of a NIC or GPU: "VENDOR:DEVICE", in hexadecimal
  std::vector<std::string> rdma_names;  // "mlx5_0"
  std::vector<std::string> names;       // "eth0", "cuda0"
};

struct Machine {
  std::vector<Part> parts;    // depth first, so the machine comes first
  std::vector<CpuSet> cores;  // package by package

  // Both throw Error. Discovery takes tens of milliseconds: skip it when there is only one NIC.
  static Machine discover();
  static Machine from_xml_file(const std::string& path);

  const Part* find(PciAddress address) const;
  const Part* find(std::string_view name) const;

  // Null if the CPUs are not all on one package.
  const Part* package_of(const CpuSet& cpus) const;
};

// The CPUs that the calling thread may run on.
CpuSet current_binding();

}  // namespace weft::topology
