// How a port's packets are marked: the partition, the traffic class and the service level.
#pragma once

#include <cstdint>

#include "base/settings.hpp"
#include "link/verbs/library.hpp"

namespace weft::link::verbs {

struct PortPolicy {
  uint16_t pkey_index = 0;
  uint8_t traffic_class = 0;
  uint8_t service_level = 0;
};

// For InfiniBand and RoCE. Throws Error if the port lacks the partition.
PortPolicy choose_port_policy(ibv_context* context, uint8_t number, const ibv_port_attr& port,
                              const Settings& settings);

}  // namespace weft::link::verbs
