#include "tests/node.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cstring>
#include <system_error>

#include "efadv_abi.hpp"

namespace efa_model::test {
namespace {

template <class T>
T* made(T* object) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category());
  return object;
}

uint32_t capabilities(ibv_context* context) {
  efadv_device_attr attributes{};
  EXPECT_EQ(efadv_query_device(context, &attributes, sizeof attributes), 0);
  return attributes.device_caps;
}

void add_operation(ibv_qp_ex* pair, const Work& work) {
  pair->wr_id = work.id;
  pair->wr_flags = work.flags;
  switch (work.opcode) {
    case IBV_WR_RDMA_READ:
      return ibv_wr_rdma_read(pair, work.remote_key, work.remote_address);
    case IBV_WR_RDMA_WRITE:
      return ibv_wr_rdma_write(pair, work.remote_key, work.remote_address);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return ibv_wr_rdma_write_imm(pair, work.remote_key, work.remote_address, work.immediate);
    case IBV_WR_SEND_WITH_IMM:
      return ibv_wr_send_imm(pair, work.immediate);
    default:
      return ibv_wr_send(pair);
  }
}

}  // namespace

Variables::Variables(Map values) : values_(std::move(values)) {
  for (const auto& [name, value] : values_) setenv(("EFA_MODEL_" + name).c_str(), value.c_str(), 1);
}

Variables::~Variables() {
  for (const auto& entry : values_) unsetenv(("EFA_MODEL_" + entry.first).c_str());
}

Node::Node(Options wanted) : options(std::move(wanted)) {
  static int hosts = 0;
  if (options.host.empty()) options.host = std::to_string(getpid()) + "-" + std::to_string(++hosts);
  options.variables["HOST"] = options.host;
  const Variables variables(options.variables);
  ibv_device** devices = made(ibv_get_device_list(nullptr));
  context = made(ibv_open_device(devices[options.device]));
  ibv_free_device_list(devices);
  EXPECT_EQ(ibv_query_gid(context, 1, 0, &address.gid), 0);
  domain = made(ibv_alloc_pd(context));
  channel = made(ibv_create_comp_channel(context));
  ibv_cq_init_attr_ex attributes{.cqe = options.completions,
                                 .cq_context = this,
                                 .channel = channel,
                                 .wc_flags = IBV_WC_STANDARD_FLAGS};
  efadv_cq_init_attr efa_attributes{.wc_flags = EFADV_WC_EX_WITH_SGID};
  extended_queue =
      made(efadv_create_cq(context, &attributes, &efa_attributes, sizeof efa_attributes));
  queue = ibv_cq_ex_to_cq(extended_queue);
  open_pair();

  unsigned access = IBV_ACCESS_LOCAL_WRITE;
  const uint32_t offered = capabilities(context);
  if ((offered & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0) access |= IBV_ACCESS_REMOTE_READ;
  if ((offered & kCapabilityRdmaWrite) != 0) access |= IBV_ACCESS_REMOTE_WRITE;
  buffer = map_memory(kBufferSize, 0);
  made(register_memory(buffer, kBufferSize, access));
}

Node::~Node() {
  int errors = 0;
  if (pair != nullptr) close_pair();
  if (handle != nullptr) errors |= ibv_destroy_ah(handle);
  for (ibv_mr* region : regions) errors |= ibv_dereg_mr(region);
  errors |= ibv_destroy_cq(queue);
  errors |= ibv_destroy_comp_channel(channel);
  errors |= ibv_dealloc_pd(domain);
  errors |= ibv_close_device(context);
  EXPECT_EQ(errors, 0);
  munmap(buffer, kBufferSize);
}

ibv_qp_init_attr_ex Node::pair_attributes() const {
  uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  const uint32_t offered = options.datagram ? 0 : capabilities(context);
  if ((offered & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0) operations |= IBV_QP_EX_WITH_RDMA_READ;
  if ((offered & kCapabilityRdmaWrite) != 0) {
    operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  }
  return {.send_cq = queue,
          .recv_cq = queue,
          .cap = {options.depth, options.depth, 2, 2, options.inline_size},
          .qp_type = options.datagram ? IBV_QPT_UD : IBV_QPT_DRIVER,
          .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
          .pd = domain,
          .send_ops_flags = operations};
}

ibv_qp* Node::create_pair(ibv_qp_init_attr_ex attributes) const {
  if (attributes.qp_type != IBV_QPT_DRIVER) return ibv_create_qp_ex(context, &attributes);
  QueuePairAttributes efa_attributes{.flags = options.efa_flags};
  return efadv_create_qp_ex(context, &attributes,
                            reinterpret_cast<efadv_qp_init_attr*>(&efa_attributes),
                            sizeof efa_attributes);
}

void Node::open_pair() {
  pair = made(create_pair(pair_attributes()));
  address.queue_pair = pair->qp_num;
  const auto move_to = [&](ibv_qp_state state, int mask) {
    ibv_qp_attr attributes{
        .qp_state = state, .qkey = address.qkey, .port_num = 1, .rnr_retry = options.rnr_retry};
    EXPECT_EQ(ibv_modify_qp(pair, &attributes, IBV_QP_STATE | mask), 0);
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  move_to(IBV_QPS_RTR, 0);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | (options.datagram ? 0 : IBV_QP_RNR_RETRY));
}

void Node::close_pair() {
  EXPECT_EQ(ibv_destroy_qp(pair), 0);
  pair = nullptr;
}

ibv_ah* Node::create_handle(const ibv_gid& gid, ibv_pd* other_domain) const {
  ibv_ah_attr attributes{.grh = {.dgid = gid}, .is_global = 1, .port_num = 1};
  return ibv_create_ah(other_domain != nullptr ? other_domain : domain, &attributes);
}

ibv_mr* Node::register_memory(void* memory, size_t size, unsigned access) {
  ibv_mr* region =
      ibv_reg_mr_iova2(domain, memory, size, reinterpret_cast<uintptr_t>(memory), access);
  if (region != nullptr) regions.push_back(region);
  return region;
}

void Node::aim_at(const Address& target) {
  if (handle != nullptr) ibv_destroy_ah(handle);
  peer = target;
  handle = made(create_handle(target.gid));
}

ibv_sge Node::piece(uint32_t length, size_t offset) const {
  return {reinterpret_cast<uintptr_t>(buffer + offset), length, regions[0]->lkey};
}

int Node::post(const std::vector<Work>& batch) const {
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(pair);
  ibv_wr_start(extended);
  for (const Work& work : batch) {
    add_operation(extended, work);
    if ((work.flags & IBV_SEND_INLINE) != 0) {
      ibv_wr_set_inline_data(extended, reinterpret_cast<void*>(work.pieces[0].addr),
                             work.pieces[0].length);
    } else {
      ibv_wr_set_sge_list(extended, work.pieces.size(), work.pieces.data());
    }
    ibv_wr_set_ud_addr(extended, handle, peer.queue_pair, peer.qkey);
  }
  return ibv_wr_complete(extended);
}

int Node::post_receive(std::vector<ibv_sge> pieces, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, pieces.data(), static_cast<int>(pieces.size())};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(pair, &request, &bad);
}

std::vector<ibv_wc> Node::completions() const {
  efa_model_settle();
  std::vector<ibv_wc> all(options.completions);
  const int count = ibv_poll_cq(queue, static_cast<int>(all.size()), all.data());
  EXPECT_GE(count, 0);
  all.resize(std::max(count, 0));
  return all;
}

ibv_wc Node::completion() const {
  const std::vector<ibv_wc> all = completions();
  if (all.size() != 1) throw std::runtime_error(std::to_string(all.size()) + " completions");
  return all[0];
}

uint32_t Node::status_of(const Work& work) const {
  EXPECT_EQ(post({work}), 0);
  const ibv_wc done = completion();
  EXPECT_EQ(done.status == IBV_WC_SUCCESS, done.vendor_err == 0);
  return done.vendor_err;
}

Pair::Pair(const Options& options) : a(options), b(options) {
  a.aim_at(b.address);
  b.aim_at(a.address);
}

Work Pair::rdma(ibv_wr_opcode opcode, uint32_t length) const {
  return {.opcode = opcode,
          .pieces = {a.piece(length)},
          .remote_key = b.regions[0]->rkey,
          .remote_address = b.piece(0).addr};
}

char* map_memory(size_t size, char fill, void* at) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  return static_cast<char*>(
      std::memset(mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0), fill, size));
}

efa_model_counters counters() {
  efa_model_counters totals{};
  efa_model_read_counters(&totals);
  return totals;
}

int in_child(const std::function<void()>& body) {
  fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    [&]() noexcept { body(); }();
    fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace efa_model::test
