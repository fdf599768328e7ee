#pragma once

#include <utility>

#include "base/bytes.hpp"
#include "provider/workers/worker_group.hpp"

namespace weft::provider {

template <class T>
int give_option(T answer, void* value, size_t* size) {
  if (value == nullptr || size == nullptr) return -FI_EINVAL;
  if (std::exchange(*size, sizeof answer) < sizeof answer) return -FI_ETOOSMALL;
  store(value, answer);
  return 0;
}

int get_option(fi_ep_type type, const DevicePolicy& policy, size_t multi_receive_minimum, int level,
               int name, void* value, size_t* size);
int set_option(WorkerGroup& group, size_t& multi_receive_minimum, int level, int name,
               const void* value, size_t size);

}  // namespace weft::provider
