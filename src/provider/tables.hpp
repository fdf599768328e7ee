#pragma once

#include <rdma/fabric.h>

namespace weft::provider {

// The provider's fi_fabric.
int open_fabric(fi_fabric_attr* attr, fid_fabric** result, void* context);

}  // namespace weft::provider
