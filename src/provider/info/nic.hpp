#pragma once

#include <rdma/fabric.h>

#include "net/interfaces.hpp"

namespace weft::provider {

// A fid_nic for fi_info::nic, which fi_freeinfo closes and fi_dupinfo copies. No attribute pointer
// or string in it is null, because callers read them unchecked.
fid_nic* make_nic(const net::NetworkInterface& interface);

}  // namespace weft::provider
