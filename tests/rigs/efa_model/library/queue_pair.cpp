// Making queue pairs and changing their state.
#include <algorithm>
#include <bit>
#include <cstring>

#include "library/objects.hpp"

namespace efa_model {
namespace {

constexpr uint32_t kPrivilegedQkeys = 0x80000000;

int check_features(const Settings& settings, const ibv_qp_init_attr_ex& wanted, uint16_t flags) {
  uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  uint16_t known_flags = 0;
  if (wanted.qp_type == IBV_QPT_DRIVER) {
    if (settings.rdma_read) operations |= IBV_QP_EX_WITH_RDMA_READ;
    if (settings.rdma_write) {
      operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
      if (settings.wide_descriptors) known_flags |= kFlagInlineWrite;
    }
    if (settings.unsolicited_receives) known_flags |= kFlagUnsolicitedReceives;
  }
  const bool extended = (wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if ((wanted.comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) != 0 ||
      (extended && (wanted.send_ops_flags & ~operations) != 0) || (flags & ~known_flags) != 0) {
    return EOPNOTSUPP;
  }
  const bool complete = (wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 &&
                        wanted.send_cq != nullptr && wanted.recv_cq != nullptr;
  return complete && wanted.srq == nullptr ? 0 : EINVAL;
}

// Rounds the depths up as the device does. False if the device cannot give that much.
bool fit_limits(const Settings& settings, ibv_qp_cap& limits, bool writes_inline) {
  const bool wide = limits.max_inline_data > kMaxInline || writes_inline;
  const uint32_t pieces = std::max(limits.max_recv_sge, 1U);
  if (limits.max_send_sge > kMaxSendPieces || pieces > kMaxReceivePieces ||
      limits.max_inline_data > (settings.wide_descriptors ? kMaxWideInline : kMaxInline) ||
      limits.max_send_wr > kMaxSendDepth / (wide ? 2 : 1) ||
      limits.max_recv_wr > kMaxReceiveDescriptors / pieces) {
    return false;
  }
  limits.max_send_wr = std::bit_ceil(limits.max_send_wr);
  limits.max_recv_wr = std::bit_ceil(limits.max_recv_wr * pieces) / pieces;
  return true;
}

std::array<CompletionQueue*, 2> completion_queues(const ibv_qp& pair) {
  return {&CompletionQueue::of(pair.send_cq), &CompletionQueue::of(pair.recv_cq)};
}

ibv_qp* create(ibv_context* context, ibv_qp_init_attr_ex& wanted, uint16_t flags) {
  if (const int error = call_error("ibv_create_qp", context)) return refuse(error);
  Context& owner = Context::of(context);
  const bool writes_inline = (flags & kFlagInlineWrite) != 0;
  if (const int error = check_features(owner.settings(), wanted, flags)) return refuse(error);
  if (!fit_limits(owner.settings(), wanted.cap, writes_inline)) return refuse(EINVAL);

  const CreateQueuePair command{.domain = wanted.pd->handle,
                                .send_completions = wanted.send_cq->handle,
                                .receive_completions = wanted.recv_cq->handle,
                                .send_depth = wanted.cap.max_send_wr,
                                .receive_depth = wanted.cap.max_recv_wr,
                                .reliable = wanted.qp_type == IBV_QPT_DRIVER,
                                .unsolicited_receives = (flags & kFlagUnsolicitedReceives) != 0};
  File memory;
  const Reply reply = owner.connection.call(command, -1, &memory);
  if (reply.error != 0) return refuse(reply.error);
  auto pair = std::make_unique<QueuePair>(*static_cast<Domain*>(wanted.pd),
                                          CompletionQueue::of(wanted.send_cq),
                                          CompletionQueue::of(wanted.recv_cq));
  pair->queues =
      map_shared<WorkQueues>(memory, WorkQueues::size(command.send_depth, command.receive_depth));
  if (!pair->queues) {
    owner.connection.call(DestroyQueuePair{reply.object});
    return refuse(ENOMEM);
  }
  pair->qp_base = {.context = context,
                   .qp_context = wanted.qp_context,
                   .pd = wanted.pd,
                   .send_cq = wanted.send_cq,
                   .recv_cq = wanted.recv_cq,
                   .handle = reply.object,
                   .qp_num = reply.number,
                   .state = IBV_QPS_RESET,
                   .qp_type = wanted.qp_type};
  pair->limits = wanted.cap;
  pair->signals_all = wanted.sq_sig_all != 0;
  pair->writes_inline = writes_inline;
  pair->extended = (wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  if (pair->extended) set_posting_functions(*pair, wanted.send_ops_flags);
  for (CompletionQueue* queue : completion_queues(pair->qp_base)) {
    const std::lock_guard guard(queue->lock);
    queue->queue_pairs[reply.object] = pair.get();
  }
  return &pair.release()->qp_base;
}

ibv_qp_init_attr_ex extend(ibv_pd* domain, const ibv_qp_init_attr& plain) {
  return {plain.qp_context, plain.send_cq,    plain.recv_cq,       plain.srq, plain.cap,
          plain.qp_type,    plain.sq_sig_all, IBV_QP_INIT_ATTR_PD, domain};
}

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

// Those of a UD queue pair, which SRD follows but for its RNR retry count.
constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr std::array kTransitions{
    Transition{IBV_QPS_RESET, IBV_QPS_INIT, kPlace, 0},
    Transition{IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace},
    Transition{IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    Transition{IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN,
               IBV_QP_CUR_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY},
    Transition{IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY},
};

bool may_change(const ibv_qp& pair, ibv_qp_state to, int mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0;
  if (pair.qp_type == IBV_QPT_UD && (mask & IBV_QP_RNR_RETRY) != 0) return false;
  return std::ranges::any_of(kTransitions, [&](const Transition& step) {
    return step.from == pair.state && step.to == to && (mask & ~step.optional) == step.required;
  });
}

}  // namespace

ibv_qp* create_datagram_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  return attributes->qp_type == IBV_QPT_UD ? create(context, *attributes, 0) : refuse(EOPNOTSUPP);
}

}  // namespace efa_model

using namespace efa_model;

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  ibv_qp_init_attr_ex extended = extend(domain, *attributes);
  ibv_qp* pair = create_datagram_queue_pair(domain->context, &extended);
  attributes->cap = extended.cap;
  return pair;
}

ibv_qp* efadv_create_driver_qp(ibv_pd* domain, ibv_qp_init_attr* attributes, uint32_t type) {
  ibv_qp_init_attr_ex extended = extend(domain, *attributes);
  efadv_qp_init_attr efa_attributes{.driver_qp_type = type};
  ibv_qp* pair =
      efadv_create_qp_ex(domain->context, &extended, &efa_attributes, sizeof efa_attributes);
  attributes->cap = extended.cap;
  return pair;
}

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                           efadv_qp_init_attr* efa_attributes, uint32_t size) {
  QueuePairAttributes given{};
  std::memcpy(&given, efa_attributes, std::min<size_t>(size, sizeof given));
  if (attributes->qp_type != IBV_QPT_DRIVER || size < offsetof(QueuePairAttributes, flags) ||
      given.comp_mask != 0 || given.reserved != 0) {
    return refuse(EINVAL);
  }
  if (given.driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD) return refuse(EOPNOTSUPP);
  return create(context, *attributes, given.flags);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* base) {
  QueuePair& pair = QueuePair::of(base);
  return pair.extended ? &pair : nullptr;
}

int ibv_modify_qp(ibv_qp* base, ibv_qp_attr* wanted, int mask) {
  if (const int error = call_error(__func__, base->context)) return error;
  QueuePair& pair = QueuePair::of(base);
  const auto given = [mask](int field) { return (mask & field) != 0; };
  const ModifyQueuePair command{
      .object = base->handle,
      .state = given(IBV_QP_STATE) ? wanted->qp_state : base->state,
      .qkey = given(IBV_QP_QKEY) ? wanted->qkey : pair.qkey,
      .rnr_retry = given(IBV_QP_RNR_RETRY) ? wanted->rnr_retry : pair.rnr_retry};
  if (given(~(IBV_QP_STATE | IBV_QP_CUR_STATE | kPlace | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY)) ||
      (given(IBV_QP_PKEY_INDEX) && wanted->pkey_index != 0)) {
    return EOPNOTSUPP;
  }
  if (!may_change(*base, command.state, mask) || command.rnr_retry > kRetryForEver ||
      (given(IBV_QP_PORT) && wanted->port_num != 1)) {
    return EINVAL;
  }
  if (command.qkey >= kPrivilegedQkeys) return EPERM;
  if (const int error = Context::of(base->context).connection.call(command).error) return error;
  base->state = command.state;
  pair.qkey = command.qkey;
  pair.rnr_retry = command.rnr_retry;
  if (command.state == IBV_QPS_RESET) {
    pair.sends_polled = pair.queues->sends_posted.load();
    pair.receives_polled = pair.queues->receives_posted.load();
  }
  return 0;
}

int ibv_query_qp(ibv_qp* base, ibv_qp_attr* attributes, int, ibv_qp_init_attr* initial) {
  if (const int error = call_error(__func__, base->context)) return error;
  const QueuePair& pair = QueuePair::of(base);
  *attributes = {.qp_state = base->state,
                 .cur_qp_state = base->state,
                 .qkey = pair.qkey,
                 .cap = pair.limits,
                 .port_num = 1,
                 .rnr_retry = pair.rnr_retry};
  *initial = {base->qp_context, base->send_cq, base->recv_cq,   nullptr,
              pair.limits,      base->qp_type, pair.signals_all};
  return 0;
}

int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t) {
  return 0;
}

int ibv_destroy_qp(ibv_qp* base) {
  Connection& connection = Context::of(base->context).connection;
  if (connection.refuses_child(__func__)) return EPERM;
  if (const int error = connection.call(DestroyQueuePair{base->handle}).error) return error;
  for (CompletionQueue* queue : completion_queues(*base)) {
    const std::lock_guard guard(queue->lock);
    if (queue->polling) report_misuse("ibv_destroy_qp before ibv_end_poll, which deadlocks");
    if (queue->current_owner == &QueuePair::of(base)) queue->current_owner = nullptr;
    queue->queue_pairs.erase(base->handle);
  }
  delete &QueuePair::of(base);
  return 0;
}
