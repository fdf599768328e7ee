// The parts of libefa's interface that are newer than Debian 12's header.
#pragma once

#include <infiniband/efadv.h>

#include <cstdint>

namespace efa_model {

inline constexpr uint32_t kCapabilityRdmaWrite = 1 << 3;
inline constexpr uint32_t kCapabilityUnsolicitedReceives = 1 << 4;
inline constexpr uint16_t kFlagUnsolicitedReceives = 1 << 0;
inline constexpr uint16_t kFlagInlineWrite = 1 << 1;
inline constexpr uint64_t kFieldIsUnsolicited = 1 << 1;

struct DeviceAttributes {
  uint64_t comp_mask;
  uint32_t max_sq_wr;
  uint32_t max_rq_wr;
  uint16_t max_sq_sge;
  uint16_t max_rq_sge;
  uint16_t inline_buf_size;
  uint16_t inline_buf_size_ex;
  uint32_t device_caps;
  uint32_t max_rdma_size;
};

struct QueuePairAttributes {
  uint64_t comp_mask;
  uint32_t driver_qp_type;
  uint16_t flags;
  uint8_t sl;
  uint8_t reserved;
};

struct CompletionReaders {
  uint64_t comp_mask;
  int (*wc_read_sgid)(efadv_cq*, ibv_gid*);
  bool (*wc_is_unsolicited)(efadv_cq*);
};

}  // namespace efa_model
