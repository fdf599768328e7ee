// Completion queues, polled in the plain or the extended way, and their channels.
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <bit>

#include "library/objects.hpp"

namespace efa_model {
namespace {

// The descriptor is a semaphore that counts the events of all its queues.
struct Channel : ibv_comp_channel, Counted {
  File semaphore;
  std::mutex mutex;
  std::vector<CompletionQueue*> queues;
};

ibv_wc_status verbs_status(Status status) {
  switch (status) {
    case Status::kOk:
      return IBV_WC_SUCCESS;
    case Status::kFlushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Status::kInternalError:
    case Status::kUnsupported:
    case Status::kBadHandle:
      return IBV_WC_LOC_QP_OP_ERR;
    case Status::kBadLocalKey:
      return IBV_WC_LOC_PROT_ERR;
    case Status::kTooLong:
      return IBV_WC_LOC_LEN_ERR;
    case Status::kBadRemoteKey:
      return IBV_WC_REM_ACCESS_ERR;
    case Status::kAborted:
      return IBV_WC_REM_ABORT_ERR;
    case Status::kNoSuchQueuePair:
      return IBV_WC_REM_INV_RD_REQ_ERR;
    case Status::kReceiverNotReady:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case Status::kReceiveTooShort:
    case Status::kFeatureMismatch:
      return IBV_WC_REM_INV_REQ_ERR;
    case Status::kBadResponse:
      return IBV_WC_BAD_RESP_ERR;
    case Status::kPeerFellSilent:
    case Status::kPeerUnreachable:
      return IBV_WC_RESP_TIMEOUT_ERR;
    case Status::kUnknownPeer:
      return IBV_WC_REM_OP_ERR;
  }
  return IBV_WC_GENERAL_ERR;
}

// rdma-core reports a finished RDMA read as IBV_WC_SEND.
ibv_wc_opcode verbs_opcode(const Completion& completion) {
  if (completion.operation == Operation::kWrite) {
    return completion.is_receive ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RDMA_WRITE;
  }
  return completion.is_receive ? IBV_WC_RECV : IBV_WC_SEND;
}

unsigned verbs_flags(const Completion& completion) {
  return completion.has_immediate ? IBV_WC_WITH_IMM : 0;
}

// Takes the next entry. One that outlived its queue pair is lost, and gives EINVAL.
int advance(CompletionQueue& queue) {
  CompletionRing& ring = *queue.ring;
  const uint64_t index = ring.consumed;
  if (index == ring.produced) return ENOENT;
  queue.current = ring.entry(index);
  ring.consumed = index + 1;
  const auto owner = queue.queue_pairs.find(queue.current.owner);
  if (owner == queue.queue_pairs.end()) return EINVAL;
  queue.current_owner = owner->second;
  queue.wr_id = queue.current.id;
  queue.status = verbs_status(queue.current.status);
  return 0;
}

void free_current_slot(CompletionQueue& queue) {
  QueuePair* owner = std::exchange(queue.current_owner, nullptr);
  if (owner == nullptr || queue.current.unsolicited) return;
  ++(queue.current.is_receive ? owner->receives_polled : owner->sends_polled);
}

int start_poll(ibv_cq_ex* base, ibv_poll_cq_attr* attributes) {
  CompletionQueue& queue = CompletionQueue::of(base);
  if (Context::of(queue.context).connection.refuses_child("ibv_start_poll")) return EPERM;
  if (attributes->comp_mask != 0) return EINVAL;
  if (const int error = poll_error()) return error;
  std::unique_lock guard(queue.lock);
  if (queue.polling) {
    report_misuse("ibv_start_poll before ibv_end_poll, which deadlocks");
    return EDEADLK;
  }
  if (const int error = advance(queue)) return error;
  queue.polling = true;
  guard.release();
  return 0;
}

int next_poll(ibv_cq_ex* base) {
  CompletionQueue& queue = CompletionQueue::of(base);
  if (!queue.polling) {
    report_misuse("ibv_next_poll without a successful ibv_start_poll");
    return EINVAL;
  }
  free_current_slot(queue);
  return advance(queue);
}

void end_poll(ibv_cq_ex* base) {
  CompletionQueue& queue = CompletionQueue::of(base);
  if (!queue.polling) return report_misuse("ibv_end_poll without a successful ibv_start_poll");
  free_current_slot(queue);
  queue.polling = false;
  queue.lock.unlock();
}

const Completion& current(ibv_cq_ex* base) {
  const CompletionQueue& queue = CompletionQueue::of(base);
  if (queue.current_owner == nullptr) report_misuse("ibv_wc_read_* with no current completion");
  return queue.current;
}

const Completion& current(efadv_cq* readers) {
  return current(static_cast<CompletionQueue*>(reinterpret_cast<CompletionReaders*>(readers)));
}

uint32_t read_queue_pair(ibv_cq_ex* base) {
  current(base);
  const QueuePair* owner = CompletionQueue::of(base).current_owner;
  return owner != nullptr ? owner->qp_base.qp_num : 0;
}

int read_source_gid(efadv_cq* readers, ibv_gid* gid) {
  const Completion& completion = current(readers);
  if (completion.source_handle != kUnknownHandle) return -ENOENT;
  std::ranges::copy(completion.source_gid, gid->raw);
  return 0;
}

// As in rdma-core, a field that was not asked for has no reader.
void set_readers(CompletionQueue& queue, uint64_t fields, uint64_t efa_fields) {
  queue.start_poll = start_poll;
  queue.next_poll = next_poll;
  queue.end_poll = end_poll;
  queue.read_opcode = [](ibv_cq_ex* base) { return verbs_opcode(current(base)); };
  queue.read_wc_flags = [](ibv_cq_ex* base) { return verbs_flags(current(base)); };
  queue.read_vendor_err = [](ibv_cq_ex* base) {
    return static_cast<uint32_t>(current(base).status);
  };
  const auto offer = [fields](uint64_t field, auto& slot, auto reader) {
    if ((fields & field) != 0) slot = reader;
  };
  const auto zero = [](ibv_cq_ex*) { return uint8_t{0}; };
  offer(IBV_WC_EX_WITH_BYTE_LEN, queue.read_byte_len,
        [](ibv_cq_ex* base) { return current(base).length; });
  offer(IBV_WC_EX_WITH_IMM, queue.read_imm_data,
        [](ibv_cq_ex* base) { return current(base).immediate; });
  offer(IBV_WC_EX_WITH_QP_NUM, queue.read_qp_num, read_queue_pair);
  offer(IBV_WC_EX_WITH_SRC_QP, queue.read_src_qp,
        [](ibv_cq_ex* base) { return current(base).source_queue_pair; });
  offer(IBV_WC_EX_WITH_SLID, queue.read_slid,
        [](ibv_cq_ex* base) { return uint32_t{current(base).source_handle}; });
  offer(IBV_WC_EX_WITH_SL, queue.read_sl, zero);
  offer(IBV_WC_EX_WITH_DLID_PATH_BITS, queue.read_dlid_path_bits, zero);
  if ((efa_fields & EFADV_WC_EX_WITH_SGID) != 0) queue.wc_read_sgid = read_source_gid;
  if ((efa_fields & kFieldIsUnsolicited) != 0) {
    queue.wc_is_unsolicited = [](efadv_cq* readers) { return current(readers).unsolicited; };
  }
}

ibv_cq_ex* create(ibv_context* context, const ibv_cq_init_attr_ex& wanted, uint64_t efa_fields) {
  if (const int error = call_error("ibv_create_cq", context)) return refuse(error);
  Context& owner = Context::of(context);
  const uint64_t known_efa_fields =
      EFADV_WC_EX_WITH_SGID | (owner.settings().unsolicited_receives ? kFieldIsUnsolicited : 0);
  const uint32_t flags = (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted.flags : 0;
  if ((wanted.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
      (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0 ||
      (wanted.wc_flags & ~IBV_WC_STANDARD_FLAGS) != 0 || (efa_fields & ~known_efa_fields) != 0) {
    return refuse(EOPNOTSUPP);
  }
  if (wanted.cqe < 1 || wanted.cqe > kMaxCompletions || wanted.comp_vector != 0) {
    return refuse(EINVAL);
  }

  const uint32_t depth = std::bit_ceil(wanted.cqe);
  auto* channel = static_cast<Channel*>(wanted.channel);
  File memory;
  const Reply reply = owner.connection.call(CreateCompletionQueue{depth},
                                            channel != nullptr ? channel->fd : -1, &memory);
  if (reply.error != 0) return refuse(reply.error);
  auto queue = std::make_unique<CompletionQueue>();
  queue->ring = map_shared<CompletionRing>(memory, CompletionRing::size(depth));
  if (!queue->ring) {
    owner.connection.call(DestroyCompletionQueue{reply.object});
    return refuse(ENOMEM);
  }
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = wanted.cq_context;
  queue->handle = reply.object;
  queue->cqe = static_cast<int>(depth);
  set_readers(*queue, wanted.wc_flags, efa_fields);
  if (channel != nullptr) {
    const std::lock_guard guard(channel->mutex);
    channel->queues.push_back(queue.get());
    ++channel->refcnt;
  }
  return queue.release();
}

// Events that nobody has taken go with their queue.
void leave_channel(CompletionQueue& queue) {
  auto& channel = *static_cast<Channel*>(queue.channel);
  const std::lock_guard guard(channel.mutex);
  std::erase(channel.queues, &queue);
  --channel.refcnt;
  for (uint32_t left = queue.ring->events - queue.events_delivered; left > 0; --left) {
    pollfd ready{channel.fd, POLLIN};
    eventfd_t one = 0;
    if (poll(&ready, 1, 0) == 1) eventfd_read(channel.fd, &one);
  }
  if (queue.events_acknowledged != queue.events_delivered) {
    report_misuse("ibv_destroy_cq with events that were not acknowledged, which waits for ever");
  }
}

}  // namespace

ibv_cq_ex* create_completion_queue(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  return create(context, *attributes, 0);
}

int poll_completions(ibv_cq* base, int count, ibv_wc* completions) {
  CompletionQueue& queue = CompletionQueue::of(base);
  if (Context::of(queue.context).connection.refuses_child("ibv_poll_cq")) return -EPERM;
  const std::lock_guard guard(queue.lock);
  if (queue.polling) {
    report_misuse("ibv_poll_cq before ibv_end_poll, which deadlocks");
    return -EDEADLK;
  }
  for (int index = 0; index < count; ++index) {
    if (const int error = advance(queue)) return index > 0 || error == ENOENT ? index : -error;
    const Completion& entry = queue.current;
    completions[index] = {.wr_id = entry.id,
                          .status = queue.status,
                          .opcode = verbs_opcode(entry),
                          .vendor_err = static_cast<uint32_t>(entry.status),
                          .byte_len = entry.length,
                          .imm_data = entry.immediate,
                          .qp_num = queue.current_owner->qp_base.qp_num,
                          .src_qp = entry.source_queue_pair,
                          .wc_flags = verbs_flags(entry),
                          .slid = entry.source_handle};
    free_current_slot(queue);
  }
  return count;
}

int request_notification(ibv_cq* base, int solicited_only) {
  if (const int error = call_error("ibv_req_notify_cq", base->context)) return error;
  if (solicited_only != 0) return EOPNOTSUPP;
  if (base->channel == nullptr) report_misuse("ibv_req_notify_cq on a queue without a channel");
  CompletionQueue::of(base).ring->armed = true;
  return 0;
}

}  // namespace efa_model

using namespace efa_model;

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                      int vector) {
  return ibv_cq_ex_to_cq(create(
      context, {static_cast<uint32_t>(depth), cq_context, channel, static_cast<uint32_t>(vector)},
      0));
}

ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                           efadv_cq_init_attr* efa_attributes, uint32_t size) {
  if (size < 2 * sizeof(uint64_t) || efa_attributes->comp_mask != 0) return refuse(EINVAL);
  return create(context, *attributes, efa_attributes->wc_flags);
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* base) {
  return reinterpret_cast<efadv_cq*>(static_cast<CompletionReaders*>(&CompletionQueue::of(base)));
}

int ibv_destroy_cq(ibv_cq* base) {
  CompletionQueue& queue = CompletionQueue::of(base);
  Connection& connection = Context::of(queue.context).connection;
  if (connection.refuses_child(__func__)) return EPERM;
  if (queue.users > 0) return EBUSY;
  if (const int error = connection.call(DestroyCompletionQueue{queue.handle}).error) return error;
  if (queue.channel != nullptr) leave_channel(queue);
  delete &queue;
  return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  if (const int error = call_error(__func__, context)) return refuse(error);
  const int semaphore = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
  return semaphore < 0 ? nullptr : new Channel{{context, semaphore}, {}, File(semaphore)};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  if (channel->refcnt > 0) return EBUSY;
  delete static_cast<Channel*>(channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* base, ibv_cq** result, void** cq_context) {
  if (Context::of(base->context).connection.refuses_child(__func__)) return errno = EPERM, -1;
  auto& channel = *static_cast<Channel*>(base);
  for (eventfd_t one = 0; eventfd_read(channel.fd, &one) == 0;) {
    const std::lock_guard guard(channel.mutex);
    for (CompletionQueue* queue : channel.queues) {
      if (queue->events_delivered == queue->ring->events) continue;
      ++queue->events_delivered;
      *result = ibv_cq_ex_to_cq(queue);
      *cq_context = queue->cq_context;
      return 0;
    }
  }
  return -1;
}

void ibv_ack_cq_events(ibv_cq* base, unsigned count) {
  CompletionQueue::of(base).events_acknowledged += count;
}
