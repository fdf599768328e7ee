#pragma once

#include "provider/workers/worker_group.hpp"

namespace weft::provider {

int get_option(fi_ep_type type, const DevicePolicy& policy, size_t multi_receive_minimum, int level,
               int name, void* value, size_t* size);
int set_option(WorkerGroup& group, size_t& multi_receive_minimum, int level, int name,
               const void* value, size_t size);

}  // namespace weft::provider
