#include "provider/endpoint/device_policy.hpp"

#include <cstdlib>

#include "base/parse.hpp"

namespace weft::provider {

int DevicePolicy::effective_peer_to_peer() const {
  const char* disabled = std::getenv("FI_HMEM_DISABLE_P2P");
  return disabled != nullptr && parse_boolean(disabled).value_or(false) ? FI_HMEM_P2P_DISABLED
                                                                        : peer_to_peer;
}

}  // namespace weft::provider
