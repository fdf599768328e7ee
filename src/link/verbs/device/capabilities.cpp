#include "link/verbs/device/capabilities.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "wire/packet.hpp"

namespace weft::link::verbs {
namespace {

constexpr uint32_t kAmazonVendorId = 0x1d0f;
constexpr size_t kDefaultInline = 128;
constexpr size_t kLeastDepth = 32;

efadv_device_attr query_efa(ibv_context* context) {
  const VerbsApi& calls = library();
  if (calls.efa_query_device == nullptr || calls.efa_query_ah == nullptr ||
      calls.efa_create_qp_ex == nullptr || calls.efa_create_cq == nullptr ||
      calls.qp_to_qp_ex == nullptr) {
    throw Error(ENOENT, "EFA needs libefa.so.1 of rdma-core 44 or later");
  }
  efadv_device_attr attributes{};
  check(calls.efa_query_device(context, &attributes, sizeof attributes), "efadv_query_device");
  return attributes;
}

}  // namespace

Capabilities::Capabilities(ibv_context* context, uint8_t number, const Settings& settings) {
  check(library().query_device(context, &device), "ibv_query_device");
  check(library().query_port(context, number, &port), "ibv_query_port");
  efa = device.vendor_id == kAmazonVendorId;
  auto most_sends = static_cast<size_t>(device.max_qp_wr);
  size_t most_receives = most_sends;
  if (efa) {
    const efadv_device_attr own = query_efa(context);
    reads = (own.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0;
    writes = reads && (own.device_caps & kEfaCanWrite) != 0;
    reports_not_ready = (own.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) != 0;
    packet_size = std::min<size_t>(port.max_msg_sz, wire::kMaxDatagram);
    inline_size = own.inline_buf_size;
    copy_size = own.max_rdma_size;
    most_sends = own.max_sq_wr - std::min<size_t>(own.max_sq_wr, kMostCopies);
    most_receives = own.max_rq_wr;
  } else {
    if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
      throw Error(EOPNOTSUPP, "iWARP has no UD queue pairs");
    }
    reads = writes = device.max_qp_rd_atom > 0 && device.max_qp_init_rd_atom > 0;
    packet_size = size_t{128} << port.active_mtu;
    inline_size = kDefaultInline;
    if (port.state == IBV_PORT_ACTIVE) policy = choose_port_policy(context, number, port, settings);
    copy_size = std::min<size_t>(port.max_msg_sz, 1024 * kMiB);
  }
  if (copy_size == 0) reads = writes = false;
  const size_t least_packet = efa ? 2 * kLeastMtu : kLeastMtu;
  if (packet_size < least_packet && port.state == IBV_PORT_ACTIVE) {
    throw Error(EOPNOTSUPP, fmt::format("its MTU is {}, below {}", packet_size, least_packet));
  }
  const size_t wanted = std::min(settings.verbs_queue, static_cast<size_t>(device.max_cqe) / 4);
  receive_depth = std::min(wanted, most_receives);
  send_depth = std::min(wanted / 2, most_sends);
  if (std::min(send_depth, receive_depth) < kLeastDepth) {
    throw Error(EOPNOTSUPP, fmt::format("its queues hold fewer than {} requests", kLeastDepth));
  }
}

size_t Capabilities::buffer_size() const {
  const size_t size = efa ? packet_size + kSourceGidSize : kGrhSize + kMostMtu;
  return (size + kCacheLine - 1) / kCacheLine * kCacheLine;
}

}  // namespace weft::link::verbs
