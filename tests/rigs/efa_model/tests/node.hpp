// A host with one queue pair and one registered buffer, for the model's own tests.
#pragma once

#include <infiniband/efadv.h>
#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "efa_model.h"

namespace efa_model::test {

inline constexpr uint32_t kQkey = 0x1234;
inline constexpr size_t kBufferSize = 1 << 20;
inline constexpr uint32_t kMtu = 8928;

// Sets EFA_MODEL_* variables, named without that prefix, for its lifetime.
class Variables {
 public:
  using Map = std::map<std::string, std::string>;
  explicit Variables(Map values);
  ~Variables();

 private:
  Map values_;
};

struct Options {
  Variables::Map variables;
  std::string host;  // by default a new one
  int device = 0;
  bool datagram = false;
  uint8_t rnr_retry = 7;
  uint16_t efa_flags = 0;
  uint32_t inline_size = 32;
  uint32_t depth = 64;
  uint32_t completions = 256;
};

struct Address {
  ibv_gid gid;
  uint32_t queue_pair;
  uint32_t qkey = kQkey;
};

struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> pieces;
  unsigned flags = IBV_SEND_SIGNALED;
  uint64_t id = 0;
  uint32_t remote_key = 0;
  uint64_t remote_address = 0;
  uint32_t immediate = 0;
};

struct Node {
  explicit Node(Options wanted = {});
  ~Node();
  Node(const Node&) = delete;

  ibv_qp_init_attr_ex pair_attributes() const;
  ibv_qp* create_pair(ibv_qp_init_attr_ex attributes) const;  // null if refused
  void open_pair();
  void close_pair();
  ibv_ah* create_handle(const ibv_gid& gid, ibv_pd* other_domain = nullptr) const;
  ibv_mr* register_memory(void* memory, size_t size, unsigned access);
  void aim_at(const Address& target);

  ibv_sge piece(uint32_t length, size_t offset = 0) const;
  int post(const std::vector<Work>& batch) const;
  int post_receive(std::vector<ibv_sge> pieces, uint64_t id = 0) const;

  // Everything that completes once the device has come to rest.
  std::vector<ibv_wc> completions() const;
  ibv_wc completion() const;                   // there must be exactly one
  uint32_t status_of(const Work& work) const;  // the device's number for it

  Options options;
  ibv_context* context = nullptr;
  ibv_pd* domain = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq_ex* extended_queue = nullptr;
  ibv_cq* queue = nullptr;
  ibv_qp* pair = nullptr;
  char* buffer = nullptr;
  std::vector<ibv_mr*> regions;  // the first is the buffer's
  Address address{};
  Address peer{};
  ibv_ah* handle = nullptr;
};

// Two hosts that hold address handles for each other.
struct Pair {
  explicit Pair(const Options& options = {});
  Work rdma(ibv_wr_opcode opcode, uint32_t length) const;  // from a's buffer to b's

  Node a;
  Node b;
};

char* map_memory(size_t size, char fill, void* at = nullptr);
efa_model_counters counters();

// Runs `body` in a child process and returns its wait status. A failed expectation there gives 1.
int in_child(const std::function<void()>& body);

}  // namespace efa_model::test
