#include "topology/fabric_nic.hpp"

namespace weft::topology {

Nic nic_of(const fi_info& entry) {
  Nic nic{.name = entry.domain_attr->name == nullptr ? "" : entry.domain_attr->name};
  const auto add_to_kind = [&](const char* trait) {
    if (trait != nullptr && *trait != '\0')
      nic.kind.append(nic.kind.empty() ? "" : " ").append(trait);
  };
  add_to_kind(entry.fabric_attr->prov_name);
  add_to_kind(entry.fabric_attr->name);
  if (entry.nic == nullptr) return nic;

  if (const fi_device_attr* device = entry.nic->device_attr) {
    add_to_kind(device->vendor_id);
    add_to_kind(device->device_id);
  }
  if (const fi_bus_attr* bus = entry.nic->bus_attr; bus != nullptr && bus->bus_type == FI_BUS_PCI) {
    const fi_pci_attr& pci = bus->attr.pci;
    nic.pci = PciAddress{pci.domain_id, pci.bus_id, pci.device_id, pci.function_id};
  }
  return nic;
}

}  // namespace weft::topology
