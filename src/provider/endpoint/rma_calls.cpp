#include "provider/endpoint/calls.hpp"

namespace weft::provider {
namespace {

// `direction` is FI_READ or FI_WRITE.
ssize_t start_access(fid_ep* handle, uint64_t direction, const fi_msg_rma& message,
                     FlagSource flags, memory::RegionId region = {}) {
  size_t size = 0;
  if (const int fault = measure(message.msg_iov, message.iov_count, size)) return fault;
  RemoteRanges ranges;
  if (const int fault = take_ranges(message, size, 1, ranges)) return fault;

  engine::RmaRequest request{{.context = message.context, .data = message.data, .region = region}};
  request.ranges = {ranges.data(), message.rma_iov_count};
  const memory::Segments local(message.msg_iov, message.iov_count);
  if (direction == FI_WRITE) {
    request.opcode = wire::Opcode::kWrite;
    request.buffer = local;
    request.size = size;
  } else {
    request.opcode = wire::Opcode::kRead;
    request.result = local;
  }
  return transmit(handle, request, FI_RMA | direction, flags,
                  [&](Worker& worker) { return worker.rma(message.addr, request); });
}

[[gnu::noinline]] ssize_t access_anywhere(fid_ep* handle, uint64_t direction, fi_msg_rma message,
                                          FlagSource flags) {
  return Endpoint::enter(handle, [&](const Endpoint& endpoint) {
    LocalBuffer buffer(handle, message.msg_iov, message.desc, message.iov_count);
    if (direction == FI_WRITE && (flags.resolve(endpoint.transmit_side()) & FI_INJECT) != 0) {
      buffer.fetch_if_short();
    }
    message.msg_iov = buffer.segments();
    message.iov_count = buffer.count();
    return start_access(handle, direction, message, flags, buffer.region());
  });
}

ssize_t access(fid_ep* handle, uint64_t direction, const fi_msg_rma& message, FlagSource flags) {
  if (reads_descriptors(handle, message.msg_iov, message.desc, message.iov_count)) [[unlikely]]
    return access_anywhere(handle, direction, message, flags);
  return start_access(handle, direction, message, flags);
}

ssize_t access_segments(fid_ep* handle, uint64_t direction, memory::Segments local,
                        void** descriptors, fi_addr_t peer, uint64_t address, uint64_t key,
                        uint64_t data, void* context, FlagSource flags) {
  const fi_rma_iov remote{address, SIZE_MAX, key};
  return access(handle, direction,
                {local.data(), descriptors, local.size(), peer, &remote, 1, context, data}, flags);
}

[[gnu::flatten]] ssize_t access_buffer(fid_ep* handle, uint64_t direction, const void* buffer,
                                       size_t size, void* descriptor, fi_addr_t peer,
                                       uint64_t address, uint64_t key, uint64_t data, void* context,
                                       FlagSource flags) {
  const iovec segment{const_cast<void*>(buffer), size};
  return access_segments(handle, direction, {&segment, 1}, &descriptor, peer, address, key, data,
                         context, flags);
}

template <uint64_t Direction, class Void>
ssize_t access_single(fid_ep* handle, Void* buffer, size_t size, void* descriptor, fi_addr_t peer,
                      uint64_t address, uint64_t key, void* context) {
  return access_buffer(handle, Direction, buffer, size, descriptor, peer, address, key, 0, context,
                       kDefaults);
}

template <uint64_t Direction>
ssize_t access_vector(fid_ep* handle, const iovec* segments, void** descriptors, size_t count,
                      fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return access_segments(handle, Direction, {segments, count}, descriptors, peer, address, key, 0,
                         context, kDefaults);
}

template <uint64_t Direction>
ssize_t access_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  if (message == nullptr) return refuse_null_message();
  return access(handle, Direction, *message, {FlagSource::kCall, flags});
}

}  // namespace

constinit fi_ops_rma rma_calls{
    .size = sizeof(fi_ops_rma),
    .read = access_single<FI_READ, void>,
    .readv = access_vector<FI_READ>,
    .readmsg = access_message<FI_READ>,
    .write = access_single<FI_WRITE, const void>,
    .writev = access_vector<FI_WRITE>,
    .writemsg = access_message<FI_WRITE>,
    .inject =
        [](fid_ep* handle, const void* buffer, size_t size, fi_addr_t peer, uint64_t address,
           uint64_t key) {
          return access_buffer(handle, FI_WRITE, buffer, size, nullptr, peer, address, key, 0,
                               nullptr, kInject);
        },
    .writedata =
        [](fid_ep* handle, const void* buffer, size_t size, void* descriptor, uint64_t data,
           fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
          return access_buffer(handle, FI_WRITE, buffer, size, descriptor, peer, address, key, data,
                               context, kDefaultsAndData);
        },
    .injectdata =
        [](fid_ep* handle, const void* buffer, size_t size, uint64_t data, fi_addr_t peer,
           uint64_t address, uint64_t key) {
          return access_buffer(handle, FI_WRITE, buffer, size, nullptr, peer, address, key, data,
                               nullptr, kInjectData);
        },
};

}  // namespace weft::provider
