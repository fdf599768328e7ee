// What libfabric added after 1.17, whose headers Weft is built with. The library that is loaded
// may be newer. Compiled against 2.x headers, this file checks itself.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>

namespace weft::compat {

inline constexpr uint32_t kSockaddrIp = 17;
inline constexpr unsigned kProgressControlUnified = 3;
inline constexpr uint64_t kMrDmabuf = uint64_t{1} << 40;
inline constexpr uint32_t kMrDmabufVersion = FI_VERSION(1, 20);

// FI_PROV_SPECIFIC, which libfabric 2's headers lack.
inline constexpr uint32_t kProviderSpecific = 1U << 31;

// Private to libfabric, so no header can check it: a utility provider is calling fi_getinfo.
inline constexpr uint64_t kCoreProviderOnly = uint64_t{1} << 59;

// For fi_getopt and fi_setopt.
enum EndpointOption {
  kCudaApiPermitted = 10,
  kSharedMemoryPermitted,
  kMaxMessageSize,
  kMaxTaggedSize,
  kMaxRmaSize,
  kMaxAtomicSize,
  kInjectMessageSize,
  kInjectTaggedSize,
  kInjectRmaSize,
  kInjectAtomicSize,
};

// Where later versions append fields to fi_domain_attr and fi_cq_err_entry.
inline constexpr size_t kMaxEpAuthKeyOffset =
    offsetof(fi_domain_attr, tclass) + sizeof(size_t);                             // 1.20
inline constexpr size_t kMaxGroupIdOffset = kMaxEpAuthKeyOffset + sizeof(size_t);  // 2.0
inline constexpr size_t kErrorSourceOffset =
    offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t);  // 1.20

struct MrDmabuf {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;  // where the dmabuf's first byte is in the caller's addresses, or null
};

#if FI_MAJOR_VERSION >= 2
#if FI_MAJOR_VERSION > 2 || FI_MINOR_VERSION >= 3
static_assert(kSockaddrIp == FI_SOCKADDR_IP);
#endif
static_assert(kProgressControlUnified == FI_PROGRESS_CONTROL_UNIFIED);
static_assert(kMrDmabuf == FI_MR_DMABUF);
static_assert(int{kCudaApiPermitted} == FI_OPT_CUDA_API_PERMITTED);
static_assert(int{kSharedMemoryPermitted} == FI_OPT_SHARED_MEMORY_PERMITTED);
static_assert(int{kMaxMessageSize} == FI_OPT_MAX_MSG_SIZE);
static_assert(int{kMaxTaggedSize} == FI_OPT_MAX_TAGGED_SIZE);
static_assert(int{kMaxRmaSize} == FI_OPT_MAX_RMA_SIZE);
static_assert(int{kMaxAtomicSize} == FI_OPT_MAX_ATOMIC_SIZE);
static_assert(int{kInjectMessageSize} == FI_OPT_INJECT_MSG_SIZE);
static_assert(int{kInjectTaggedSize} == FI_OPT_INJECT_TAGGED_SIZE);
static_assert(int{kInjectRmaSize} == FI_OPT_INJECT_RMA_SIZE);
static_assert(int{kInjectAtomicSize} == FI_OPT_INJECT_ATOMIC_SIZE);
static_assert(kMaxEpAuthKeyOffset == offsetof(fi_domain_attr, max_ep_auth_key));
static_assert(kMaxGroupIdOffset == offsetof(fi_domain_attr, max_group_id));
static_assert(kErrorSourceOffset == offsetof(fi_cq_err_entry, src_addr));
static_assert(sizeof(MrDmabuf) == sizeof(fi_mr_dmabuf) &&
              offsetof(MrDmabuf, offset) == offsetof(fi_mr_dmabuf, offset) &&
              offsetof(MrDmabuf, len) == offsetof(fi_mr_dmabuf, len) &&
              offsetof(MrDmabuf, base_addr) == offsetof(fi_mr_dmabuf, base_addr));
#endif

}  // namespace weft::compat
