// fi_getinfo, and the check of an fi_info that comes back to open an object.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

#include "base/settings.hpp"

namespace weft::provider {

// The provider's fi_getinfo. A refusal logs the hint that failed and returns -FI_ENODATA.
int get_info(uint32_t api_version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** result);

// Throws Error(FI_EINVAL), naming the attribute, if `info` asks for more than is offered or has a
// malformed address. Any of its attribute pointers may be null. Fabric and domain names, and
// whether the source address is this host's, are left to the caller.
void check_info(const fi_info& info, uint32_t api_version);

// The FI_WEFT_* variables as they are now. A bad value throws Error(FI_EINVAL), and is printed on
// stderr the first time, since libfabric's log is off by default.
Settings read_settings();

}  // namespace weft::provider
