#include "provider/endpoint/scalable_endpoint.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"

namespace weft::provider {
namespace {

std::vector<bool> contexts(const fi_info& info, size_t fi_ep_attr::*count) {
  return std::vector<bool>(info.ep_attr == nullptr ? 1 : std::max<size_t>(info.ep_attr->*count, 1));
}

}  // namespace

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(FI_CLASS_SEP, context),
      caps_(effective_caps(domain, info.caps)),
      transmit_{info.tx_attr == nullptr ? 0 : info.tx_attr->op_flags,
                contexts(info, &fi_ep_attr::tx_ctx_cnt)},
      receive_{info.rx_attr == nullptr ? 0 : info.rx_attr->op_flags,
               contexts(info, &fi_ep_attr::rx_ctx_cnt)},
      group_(domain, info, std::max(transmit_.open.size(), receive_.open.size())) {
  group_.device_policy.takes_device_memory = (caps_ & FI_HMEM) != 0;
  for (size_t index = 0; index < receive_.open.size(); ++index) {
    group_.worker(index).keep_inbound_entries();
  }
}

size_t ScalableEndpoint::claim_context(int index, uint64_t direction) {
  const std::lock_guard lock(mutex_);
  std::vector<bool>& open = half(direction).open;
  const auto slot = static_cast<size_t>(index);
  if (slot >= open.size()) {
    throw Error(FI_EINVAL,
                fmt::format("context {} is not among the endpoint's {}", index, open.size()));
  }
  if (open[slot]) throw Error(FI_EBUSY, fmt::format("context {} is open already", index));
  open[slot] = true;
  return slot;
}

void ScalableEndpoint::release_context(size_t index, uint64_t direction) {
  const std::lock_guard lock(mutex_);
  half(direction).open[index] = false;
}

}  // namespace weft::provider
