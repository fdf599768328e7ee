// Devices, their attributes and events, protection domains and address handles.
#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <thread>

#include "library/objects.hpp"

#undef ibv_query_port

namespace efa_model {
namespace {

constexpr uint32_t kAmazon = 0x1d0f;

std::array<ibv_device, kMaxDevices>& devices() {
  static auto all = [] {
    std::array<ibv_device, kMaxDevices> made{};
    for (unsigned index = 0; index < kMaxDevices; ++index) {
      ibv_device& device = made[index];
      device.node_type = IBV_NODE_UNSPECIFIED;
      device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
      snprintf(device.name, sizeof device.name, "efa_%u", index);
      snprintf(device.dev_name, sizeof device.dev_name, "uverbs%u", index);
      snprintf(device.dev_path, sizeof device.dev_path, "%s/class/infiniband_verbs/uverbs%u",
               EFA_MODEL_SYSFS, index);
      snprintf(device.ibdev_path, sizeof device.ibdev_path, "%s/class/infiniband/efa_%u",
               EFA_MODEL_SYSFS, index);
    }
    return made;
  }();
  return all;
}

__be64 guid_of(const Gid& gid) {
  __be64 guid = 0;
  std::memcpy(&guid, &gid[8], sizeof guid);
  return guid;
}

// A closing io_uring interrupts the thread that made it, so a short-lived thread makes this one.
File create_pin_ring(io_uring_params& layout) {
  long ring = -1;
  std::thread([&] { ring = syscall(SYS_io_uring_setup, 1, &layout); }).join();
  return File(static_cast<int>(ring));
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* result, size_t size) {
  if (const int error = call_error("ibv_query_port", context)) return error;
  if (port != 1) return EINVAL;
  Context& self = Context::of(context);
  const Reply reply = self.connection.call(QueryPort{});
  if (reply.error != 0) return reply.error;
  const bool up = reply.number != 0;
  const ibv_port_attr attributes{
      .state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = IBV_MTU_4096,
      .gid_tbl_len = 1,
      .max_msg_sz = self.settings().mtu,
      .pkey_tbl_len = 1,
      .lmc = 1,
      .max_vl_num = 1,
      .active_width = 2,                               // four lanes
      .active_speed = 32,                              // of 25 Gb/s
      .phys_state = static_cast<uint8_t>(up ? 5 : 3),  // "link up" or "disabled"
      .link_layer = IBV_LINK_LAYER_UNSPECIFIED};
  std::memset(result, 0, size);
  std::memcpy(result, &attributes, std::min(size, sizeof attributes));
  return 0;
}

}  // namespace
}  // namespace efa_model

using namespace efa_model;

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  const Connection connection;
  if (connection.error() != 0) return refuse(connection.error());
  arm_faults(connection.settings());
  if (const int error = call_error(__func__, nullptr)) return refuse(error);
  const uint32_t present = connection.settings().devices;
  auto** list = new ibv_device* [present + 1] {};
  for (uint32_t index = 0; index < present; ++index) list[index] = &devices()[index];
  if (count != nullptr) *count = static_cast<int>(present);
  ++live_objects;
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  --live_objects;
  delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
  return device->name;
}

int ibv_get_device_index(ibv_device* device) {
  return static_cast<int>(device - devices().data());
}

__be64 ibv_get_device_guid(ibv_device* device) {
  return guid_of(gid_of(Connection().settings().host, ibv_get_device_index(device)));
}

extern "C" const char* ibv_get_sysfs_path() {
  return EFA_MODEL_SYSFS;
}

ibv_context* ibv_open_device(ibv_device* device) {
  auto self = std::make_unique<Context>();
  arm_faults(self->settings());
  if (const int error = call_error(__func__, nullptr)) return refuse(error);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return nullptr;
  self->events = File(ends[0]);
  const File device_end(ends[1]);
  const auto index = static_cast<uint32_t>(ibv_get_device_index(device));
  OpenDevice command{index};
  File pins = self->settings().pin ? create_pin_ring(command.pin_ring_layout) : File();
  command.pin_ring = pins.get();
  const Reply reply = self->connection.call(command, device_end.get());
  if (reply.error != 0) return refuse(reply.error);
  if (reply.number == 1) self->pins = std::move(pins);

  self->gid = gid_of(self->settings().host, index);
  self->sz = sizeof(verbs_context);
  self->query_port = query_port;
  self->create_cq_ex = create_completion_queue;
  self->create_qp_ex = create_datagram_queue_pair;
  self->context = {.device = device,
                   .ops = {.poll_cq = poll_completions,
                           .req_notify_cq = request_notification,
                           .post_send = post_send,
                           .post_recv = post_receive},
                   .cmd_fd = self->connection.descriptor(),
                   .async_fd = self->events.get(),
                   .num_comp_vectors = 1,
                   .abi_compat = __VERBS_ABI_IS_EXTENDED};
  return &self.release()->context;
}

int ibv_close_device(ibv_context* context) {
  delete &Context::of(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* result) {
  if (const int error = call_error(__func__, context)) return error;
  const Context& self = Context::of(context);
  const Settings& settings = self.settings();
  const uint32_t generation = settings.rdma_write ? 2 : settings.rdma_read ? 1 : 0;
  *result = {.fw_ver = "0.0.0.0",
             .node_guid = guid_of(self.gid),
             .max_mr_size = uint64_t{96} << 30,
             .page_size_cap = 0xfffff000,
             .vendor_id = kAmazon,
             .vendor_part_id = 0xefa0 + generation,
             .hw_ver = 0xefa0 + generation,
             .max_qp = static_cast<int>(settings.max_queue_pairs),
             .max_qp_wr = kMaxSendDepth,
             .max_sge = kMaxSendPieces,
             .max_sge_rd = settings.rdma_read ? 1 : 0,
             .max_cq = 512,
             .max_cqe = kMaxCompletions,
             .max_mr = 262144,
             .max_pd = 256,
             .atomic_cap = IBV_ATOMIC_NONE,
             .max_ah = static_cast<int>(settings.max_address_handles),
             .max_pkeys = 1,
             .phys_port_cnt = 1};
  return 0;
}

int efadv_query_device(ibv_context* context, efadv_device_attr* result, uint32_t size) {
  if (const int error = call_error(__func__, context)) return error;
  if (size < offsetof(DeviceAttributes, device_caps)) return EINVAL;
  const Settings& settings = Context::of(context).settings();
  DeviceAttributes attributes{
      .max_sq_wr = kMaxSendDepth,
      .max_rq_wr = kMaxReceiveDescriptors,
      .max_sq_sge = kMaxSendPieces,
      .max_rq_sge = kMaxReceivePieces,
      .inline_buf_size = kMaxInline,
      .inline_buf_size_ex =
          static_cast<uint16_t>(settings.wide_descriptors ? kMaxWideInline : kMaxInline),
      .device_caps = EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
      .max_rdma_size = settings.rdma_read ? kMaxRdmaSize : 0};
  if (settings.rdma_read) attributes.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
  if (settings.rdma_write) attributes.device_caps |= kCapabilityRdmaWrite;
  if (settings.unsolicited_receives) attributes.device_caps |= kCapabilityUnsolicitedReceives;
  std::memset(result, 0, size);
  std::memcpy(result, &attributes, std::min<size_t>(size, sizeof attributes));
  return 0;
}

// The exported function fills the structure as it was before it grew.
int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* result) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(result),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  if (const int error = call_error(__func__, context)) return errno = error, -1;
  if (port != 1 || index != 0) return errno = EINVAL, -1;
  std::ranges::copy(Context::of(context).gid, gid->raw);
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t size) {
  if (const int error = call_error("ibv_query_gid_ex", context)) return error;
  if (port != 1 || index != 0 || flags != 0 || size < sizeof *entry) return EINVAL;
  *entry = {.port_num = 1, .gid_type = IBV_GID_TYPE_IB};
  std::ranges::copy(Context::of(context).gid, entry->gid.raw);
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t count,
                             uint32_t flags, size_t size) {
  const int error = count == 0 ? EINVAL : _ibv_query_gid_ex(context, 1, 0, entries, flags, size);
  return error != 0 ? -error : 1;
}

int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* key) {
  if (const int error = call_error(__func__, context)) return errno = error, -1;
  if (port != 1 || index != 0) return errno = EINVAL, -1;
  *key = 0xffff;
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  if (Context::of(context).connection.refuses_child(__func__)) return errno = EPERM, -1;
  *event = {.element = {.port_num = 1}};
  return read(context->async_fd, &event->event_type, sizeof event->event_type) > 0 ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event*) {}  // nothing waits for that of a port's event

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (const int error = call_error(__func__, context)) return refuse(error);
  const Reply reply = Context::of(context).connection.call(CreateDomain{});
  if (reply.error != 0) return refuse(reply.error);
  return new Domain{{context, reply.object}};
}

int ibv_dealloc_pd(ibv_pd* base) {
  // Debian's libfabric frees its idle domain as any process exits, a forked child too.
  auto* domain = static_cast<Domain*>(base);
  if (domain->users > 0) return EBUSY;
  delete domain;
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
  if (const int error = call_error(__func__, domain->context)) return refuse(error);
  if (attributes->is_global == 0 || attributes->port_num != 1 || attributes->grh.sgid_index != 0) {
    return refuse(EINVAL);
  }
  const Reply reply =
      Context::of(domain->context)
          .connection.call(CreateHandle{domain->handle, std::to_array(attributes->grh.dgid.raw)});
  if (reply.error != 0) return refuse(reply.error);
  auto* handle = new AddressHandle(*static_cast<Domain*>(domain));
  handle->handle = reply.number;
  return handle;
}

int ibv_destroy_ah(ibv_ah* handle) {
  Connection& connection = Context::of(handle->context).connection;
  if (connection.refuses_child(__func__)) return EPERM;
  if (const int error = connection.call(DestroyHandle{handle->handle}).error) return error;
  delete static_cast<AddressHandle*>(handle);
  return 0;
}

int efadv_query_ah(ibv_ah* handle, efadv_ah_attr* result, uint32_t size) {
  if (const int error = call_error(__func__, handle->context)) return error;
  if (size < offsetof(efadv_ah_attr, reserved)) return EINVAL;
  std::memset(result, 0, size);
  result->ahn = static_cast<uint16_t>(handle->handle);
  return 0;
}
