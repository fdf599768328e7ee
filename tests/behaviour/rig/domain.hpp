// A fabric and a domain on the current link, which own everything opened through them.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "behaviour/rig/buffer.hpp"
#include "behaviour/rig/queue.hpp"

namespace weft::behaviour {

inline constexpr uint64_t kUsualCapabilities = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
                                               FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV |
                                               FI_FENCE;
inline constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

struct Options {
  uint32_t version = FI_VERSION(1, 17);
  fi_ep_type type = FI_EP_RDM;
  uint64_t mode = 0;
  uint64_t capabilities = kUsualCapabilities;
  int mr_mode = 0;
  uint64_t order = FI_ORDER_SAS;
  uint64_t transmit_flags = 0;
  uint64_t receive_flags = 0;
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_progress progress = FI_PROGRESS_MANUAL;
  size_t contexts = 0;  // of each kind, for a scalable endpoint
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format format = FI_CQ_FORMAT_TAGGED;
  size_t queue_size = 0;
  fi_wait_obj wait = FI_WAIT_NONE;
  bool selective = false;
  bool counters = false;
  bool enabled = true;
  uint16_t port = 0;
  const char* host = nullptr;  // in place of the link's loopback address
  std::string endpoint_key;
  std::string domain_key;
};

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// Null if fi_getinfo refuses.
Info find_info(const Options& options);

// What an initiator needs to know to reach a byte of a region.
struct Remote {
  uint64_t address = 0;
  uint64_t key = 0;

  Remote operator+(uint64_t offset) const { return {address + offset, key}; }
};

struct Region : Remote {
  fid_mr* mr = nullptr;
};

class Domain {
 public:
  explicit Domain(Options wanted = {});
  ~Domain();
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;

  fid_av* open_av(int context_bits = 0);
  Queue* open_queue();
  fid_cntr* open_counter();
  Region expose(Buffer memory, uint64_t access = kRemoteAccess, uint64_t flags = 0);

  // Takes a region that the case registered itself, and that begins at `start`.
  Region adopt(fid_mr* mr, const void* start);
  void own(fid* object);

  // The result of fi_close. An object that refuses is still owned.
  int close(fid* object);

  const Options options;
  const Info info;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;

 private:
  std::vector<fid*> owned_;
  std::list<Queue> queues_;
  uint64_t next_key_ = 1000;
};

}  // namespace weft::behaviour
