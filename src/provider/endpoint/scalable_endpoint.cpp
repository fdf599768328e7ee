#include "provider/endpoint/scalable_endpoint.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "provider/endpoint/calls.hpp"
#include "provider/workers/options.hpp"

namespace weft::provider {
namespace {

std::vector<bool> contexts(const fi_info& info, size_t fi_ep_attr::*count) {
  return std::vector<bool>(info.ep_attr == nullptr ? 1 : std::max<size_t>(info.ep_attr->*count, 1));
}

}  // namespace

constinit fi_ops_ep ScalableEndpoint::ops_{
    .size = sizeof(fi_ops_ep),
    .cancel = kUnsupported,
    .getopt = kSlot<&ScalableEndpoint::get_option>,
    .setopt = kSlot<&ScalableEndpoint::set_option>,
    .tx_ctx = kSlot<&ScalableEndpoint::open_transmit_context>,
    .rx_ctx = kSlot<&ScalableEndpoint::open_receive_context>,
    .rx_size_left = kUnsupported,
    .tx_size_left = kUnsupported};

constinit fi_ops_cm ScalableEndpoint::connection_ops_ =
    naming_calls(kSlot<&ScalableEndpoint::set_name>, kSlot<&ScalableEndpoint::get_name>);

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(FI_CLASS_SEP, context),
      caps_(effective_caps(domain, info.caps)),
      transmit_{info.tx_attr == nullptr ? 0 : info.tx_attr->op_flags,
                contexts(info, &fi_ep_attr::tx_ctx_cnt)},
      receive_{info.rx_attr == nullptr ? 0 : info.rx_attr->op_flags,
               contexts(info, &fi_ep_attr::rx_ctx_cnt)},
      station_(domain, info, std::max(transmit_.open.size(), receive_.open.size())) {
  ops = &ops_;
  cm = &connection_ops_;
  refuse_data_calls(*this);
  station_.device_policy.takes_device_memory = (caps_ & FI_HMEM) != 0;
  for (size_t index = 0; index < receive_.open.size(); ++index) {
    station_.worker(index).keep_inbound_entries();
  }
}

// Peers are answered once the first context is enabled, which needs the address vector.
int ScalableEndpoint::control(int command, void* /*argument*/) {
  return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attr, fid_ep** result,
                                            void* context) {
  const uint64_t flags = attr == nullptr ? transmit_.default_flags : attr->op_flags;
  if ((flags & ~kTransmitDefaults) != 0) return -FI_EBADFLAGS;
  return open_context(index, FI_SEND, flags, result, context);
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attr, fid_ep** result,
                                           void* context) {
  const uint64_t flags = attr == nullptr ? receive_.default_flags : attr->op_flags;
  if ((flags & ~kReceiveDefaults) != 0) return -FI_EBADFLAGS;
  return open_context(index, FI_RECV, flags, result, context);
}

int ScalableEndpoint::open_context(int index, uint64_t direction, uint64_t default_flags,
                                   fid_ep** result, void* context) {
  const std::lock_guard lock(mutex_);
  std::vector<bool>& open = half(direction).open;
  const auto slot = static_cast<size_t>(index);
  if (slot >= open.size()) {
    throw Error(FI_EINVAL,
                fmt::format("context {} is not among the endpoint's {}", index, open.size()));
  }
  if (open[slot]) throw Error(FI_EBUSY, fmt::format("context {} is open already", index));
  const int status =
      open_object<Endpoint>(result, *this, slot, direction, caps_, default_flags, context);
  open[slot] = status == 0;
  return status;
}

void ScalableEndpoint::release_context(size_t index, uint64_t direction) {
  const std::lock_guard lock(mutex_);
  half(direction).open[index] = false;
}

int ScalableEndpoint::get_option(int level, int name, void* value, size_t* size) {
  return provider::get_option(station_.type(), station_.device_policy, multi_receive_minimum_,
                              level, name, value, size);
}

int ScalableEndpoint::set_option(int level, int name, const void* value, size_t size) {
  return provider::set_option(station_, multi_receive_minimum_, level, name, value, size);
}

}  // namespace weft::provider
