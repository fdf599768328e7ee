// The library's side of each verbs object. It refuses what rdma-core and the kernel driver refuse;
// what hardware reports in a completion is left to the device.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "efadv_abi.hpp"
#include "library/connection.hpp"
#include "library/faults.hpp"

namespace efa_model {

// Owns a count in another object, which cannot be destroyed while the count is above zero.
class Use {
 public:
  explicit Use(std::atomic<int>& count) : count_(count) { ++count_; }
  ~Use() { --count_; }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;

 private:
  std::atomic<int>& count_;
};

inline std::atomic<int> live_objects;

struct Counted {
  Use counted{live_objects};
};

struct Context : verbs_context, Counted {
  static Context& of(ibv_context* base) { return *static_cast<Context*>(verbs_get_ctx(base)); }
  const Settings& settings() const { return connection.settings(); }

  Connection connection;
  Gid gid{};
  File events;
  File pins;
  std::mutex pin_mutex;
  std::vector<int32_t> free_pin_slots;
  int32_t pin_slots_used = 0;
};

struct Domain : ibv_pd, Counted {
  std::atomic<int> users;
};

struct AddressHandle : ibv_ah, Counted {
  explicit AddressHandle(Domain& domain) : ibv_ah{domain.context, &domain}, use(domain.users) {}
  Use use;
};

struct QueuePair;

struct CompletionQueue : ibv_cq_ex, CompletionReaders, Counted {
  static CompletionQueue& of(ibv_cq* base) { return of(reinterpret_cast<ibv_cq_ex*>(base)); }
  static CompletionQueue& of(ibv_cq_ex* base) { return *static_cast<CompletionQueue*>(base); }

  Mapping<CompletionRing> ring;
  std::atomic<int> users;
  uint32_t events_delivered = 0;  // under the channel's mutex
  std::atomic<uint32_t> events_acknowledged;

  std::recursive_mutex lock;  // held from ibv_start_poll to ibv_end_poll
  bool polling = false;
  std::map<uint32_t, QueuePair*> queue_pairs;
  Completion current{};
  QueuePair* current_owner = nullptr;
};

struct QueuePair : ibv_qp_ex, Counted {
  QueuePair(Domain& domain, CompletionQueue& sent, CompletionQueue& received)
      : ibv_qp_ex{}, uses{Use(domain.users), Use(sent.users), Use(received.users)} {}
  static QueuePair& of(ibv_qp* base) { return of(reinterpret_cast<ibv_qp_ex*>(base)); }
  static QueuePair& of(ibv_qp_ex* base) { return *static_cast<QueuePair*>(base); }

  std::array<Use, 3> uses;
  Mapping<WorkQueues> queues;
  ibv_qp_cap limits{};
  bool extended = false;
  bool signals_all = false;
  bool writes_inline = false;
  uint32_t qkey = 0;
  uint8_t rnr_retry = kRetryForEver;

  // A slot is free again only when its completion has been polled.
  std::atomic<uint64_t> sends_polled;
  std::atomic<uint64_t> receives_polled;

  std::mutex receive_lock;
  std::recursive_mutex send_lock;  // held from ibv_wr_start to ibv_wr_complete
  bool building = false;
  uint32_t batch_size = 0;
  int batch_error = 0;
  bool lacks_address = false;
};

// For calls that return an object, or null and errno.
inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

// What the other files put in the context's and the queue pair's tables of functions.
ibv_cq_ex* create_completion_queue(ibv_context* context, ibv_cq_init_attr_ex* attributes);
int poll_completions(ibv_cq* base, int count, ibv_wc* completions);
int request_notification(ibv_cq* base, int solicited_only);
ibv_qp* create_datagram_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* attributes);
int post_send(ibv_qp* base, ibv_send_wr* request, ibv_send_wr** bad);
int post_receive(ibv_qp* base, ibv_recv_wr* request, ibv_recv_wr** bad);
void set_posting_functions(QueuePair& pair, uint64_t operations);

}  // namespace efa_model
