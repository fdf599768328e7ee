#pragma once

#include <rdma/fabric.h>

#include "topology/nic_choice.hpp"

namespace weft::topology {

// The NIC behind an entry from fi_getinfo. Two are of one kind if they have the same provider,
// fabric and model.
Nic nic_of(const fi_info& entry);

}  // namespace weft::topology
