#pragma once

#include <rdma/fi_endpoint.h>

namespace weft::provider {

// What an endpoint may do with device memory.
struct DevicePolicy {
  bool takes_device_memory = false;        // FI_HMEM, of the endpoint or of its domain
  int peer_to_peer = FI_HMEM_P2P_ENABLED;  // FI_OPT_FI_HMEM_P2P

  // The option, unless libfabric's FI_HMEM_DISABLE_P2P overrules it.
  int effective_peer_to_peer() const;
};

}  // namespace weft::provider
