// Asking libfabric what there is.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>
#include <vector>

namespace weft::cli {

using InfoList = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

// Puts this copy's plug-in first on libfabric's path. libfabric reads that at its first call.
void use_own_plugin();

// Hints that rule out nothing but the other providers: they tolerate every mode.
InfoList open_hints(const std::string& provider);

inline constexpr uint32_t kBaseApiVersion = FI_VERSION(1, 17);

// Null if nothing fits. `source` is a host for the endpoint to bind to.
InfoList find_entries(const fi_info& hints, const char* source = nullptr,
                      uint32_t version = kBaseApiVersion);

std::vector<const fi_info*> entries_of(const InfoList& list);

// Every provider that libfabric has loaded, even one that finds no device.
std::vector<std::string> provider_names();

// Whether FI_PROVIDER lets libfabric show this provider.
bool allowed_by_filter(const std::string& provider);

// Throws Error unless this copy's plug-in can be loaded.
void require_plugin();

// All of Weft's entries, best first. Throws Error with the cause if there is none.
InfoList weft_entries();

// The numeric host of an entry's own address. Empty if that is no IP address.
std::string host_of(const fi_info& entry);

// For Weft's entries.
inline size_t mtu_of(const fi_info& entry) {
  return entry.nic != nullptr ? entry.nic->link_attr->mtu : 0;
}
bool on_rdma_device(const fi_info& entry);

// As libfabric prints it, such as "FI_EP_RDM".
std::string libfabric_text(const void* value, fi_type type);

}  // namespace weft::cli
