// Posting work. Requests are built in the shared queue, beyond the count that the device sees.
#include <algorithm>
#include <cstring>

#include "library/objects.hpp"

namespace efa_model {
namespace {

void ring_doorbell(QueuePair& pair) {
  if (!pair.queues->doorbell_pending.exchange(true)) {
    Context::of(pair.qp_base.context).connection.ring_doorbell();
  }
}

// The request being built, or null once the batch has failed.
SendWork* newest(QueuePair& pair) {
  if (pair.batch_error == 0 && pair.batch_size == 0) {
    report_misuse("ibv_wr_set_* before the request's operation");
    pair.batch_error = EINVAL;
  }
  if (pair.batch_error != 0) return nullptr;
  return &pair.queues->send(pair.queues->sends_posted + pair.batch_size - 1);
}

void require_address(QueuePair& pair) {
  if (!std::exchange(pair.lacks_address, false) || pair.batch_error != 0) return;
  report_misuse("a request without ibv_wr_set_ud_addr");
  pair.batch_error = EINVAL;
}

int check_room(const QueuePair& pair, unsigned flags) {
  if (pair.qp_base.state != IBV_QPS_RTS || (flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE)) != 0 ||
      ((flags & IBV_SEND_SIGNALED) == 0 && !pair.signals_all)) {
    return EINVAL;
  }
  const uint64_t used = pair.queues->sends_posted + pair.batch_size - pair.sends_polled;
  return used >= pair.limits.max_send_wr ? ENOMEM : 0;
}

void add(QueuePair& pair, uint64_t id, unsigned flags, const SendWork& work) {
  if (!pair.building) return report_misuse("ibv_wr_* without ibv_wr_start");
  require_address(pair);
  if (pair.batch_error == 0) pair.batch_error = check_room(pair, flags);
  if (pair.batch_error != 0) return;
  ++pair.batch_size;
  pair.lacks_address = true;
  (*newest(pair) = work).id = id;
}

void add(ibv_qp_ex* base, const SendWork& work) {
  add(QueuePair::of(base), base->wr_id, base->wr_flags, work);
}

void set_address(ibv_qp_ex* base, ibv_ah* handle, uint32_t queue_pair, uint32_t qkey) {
  QueuePair& pair = QueuePair::of(base);
  SendWork* work = newest(pair);
  if (work == nullptr) return;
  work->handle = static_cast<uint16_t>(handle->handle);
  work->queue_pair = queue_pair & 0xffff;
  work->qkey = qkey;
  pair.lacks_address = false;
}

void set_pieces(ibv_qp_ex* base, size_t count, const ibv_sge* pieces) {
  QueuePair& pair = QueuePair::of(base);
  SendWork* work = newest(pair);
  if (work == nullptr) return;
  if (count > (work->operation == Operation::kSend ? pair.limits.max_send_sge : 1)) {
    pair.batch_error = EINVAL;
    return;
  }
  std::copy_n(pieces, count, work->pieces.begin());
  work->piece_count = static_cast<uint8_t>(count);
  for (const ibv_sge& piece : std::span(pieces, count)) work->length += piece.length;
}

void append_inline(ibv_qp_ex* base, void* address, size_t length) {
  QueuePair& pair = QueuePair::of(base);
  SendWork* work = newest(pair);
  if (work == nullptr) return;
  const bool allowed = work->operation == Operation::kSend ||
                       (work->operation == Operation::kWrite && pair.writes_inline);
  if (!allowed || length > pair.limits.max_inline_data - work->length) {
    pair.batch_error = EINVAL;
    return;
  }
  if (length != 0) std::memcpy(&work->inline_data[work->length], address, length);
  work->length += length;
  work->is_inline = true;
}

// A second call replaces the data, as it does on the device.
void forget_data(ibv_qp_ex* base) {
  if (SendWork* work = newest(QueuePair::of(base))) work->length = work->piece_count = 0;
}

void start(ibv_qp_ex* base) {
  QueuePair& pair = QueuePair::of(base);
  pair.send_lock.lock();
  if (pair.building) {
    report_misuse("a post before ibv_wr_complete, which deadlocks");
    pair.send_lock.unlock();
  }
  pair.building = true;
  pair.batch_size = 0;
  pair.batch_error = 0;
  pair.lacks_address = false;
}

// Hands the first `count` requests of the batch to the device, and drops the others.
void finish(QueuePair& pair, uint32_t count) {
  if (!pair.building) return report_misuse("the end of a batch without ibv_wr_start");
  WorkQueues& queues = *pair.queues;
  for (uint32_t index = 0; index < count; ++index) {
    inject_faults(queues.send(queues.sends_posted + index));
  }
  queues.sends_posted += count;
  if (count > 0) ring_doorbell(pair);
  pair.building = false;
  pair.batch_size = 0;
  pair.send_lock.unlock();
}

int complete(ibv_qp_ex* base) {
  QueuePair& pair = QueuePair::of(base);
  require_address(pair);
  int error = pair.batch_error;
  if (error == 0) error = call_error("ibv_wr_complete", pair.qp_base.context);
  finish(pair, error == 0 ? pair.batch_size : 0);
  return error;
}

void add_plain(QueuePair& pair, const ibv_send_wr& request) {
  if (request.opcode != IBV_WR_SEND && request.opcode != IBV_WR_SEND_WITH_IMM) {
    pair.batch_error = EINVAL;
  }
  const bool immediate = request.opcode == IBV_WR_SEND_WITH_IMM;
  add(pair, request.wr_id, request.send_flags,
      {.has_immediate = immediate, .immediate = immediate ? request.imm_data : 0});
  if ((request.send_flags & IBV_SEND_INLINE) != 0) {
    for (const ibv_sge& piece : std::span(request.sg_list, request.num_sge)) {
      append_inline(&pair, reinterpret_cast<void*>(piece.addr), piece.length);
    }
  } else {
    set_pieces(&pair, request.num_sge, request.sg_list);
  }
  set_address(&pair, request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
}

int add_receive(QueuePair& pair, const ibv_recv_wr& request) {
  WorkQueues& queues = *pair.queues;
  if (pair.qp_base.state == IBV_QPS_RESET || pair.qp_base.state == IBV_QPS_ERR ||
      static_cast<uint32_t>(request.num_sge) > pair.limits.max_recv_sge) {
    return EINVAL;
  }
  if (queues.receives_posted - pair.receives_polled >= pair.limits.max_recv_wr) return ENOMEM;
  ReceiveWork& work = queues.receive(queues.receives_posted);
  work = {.id = request.wr_id, .piece_count = static_cast<uint8_t>(request.num_sge)};
  std::copy_n(request.sg_list, request.num_sge, work.pieces.begin());
  for (ibv_sge& piece : work.pieces) piece.length = std::min<uint32_t>(piece.length, UINT16_MAX);
  inject_faults(work);
  ++queues.receives_posted;
  return 0;
}

}  // namespace

int post_send(ibv_qp* base, ibv_send_wr* request, ibv_send_wr** bad) {
  QueuePair& pair = QueuePair::of(base);
  start(&pair);
  pair.batch_error = call_error("ibv_post_send", base->context);
  uint32_t accepted = 0;
  for (; request != nullptr; request = request->next, ++accepted) {
    add_plain(pair, *request);
    if (pair.batch_error != 0) break;
  }
  const int error = pair.batch_error;
  if (error != 0) *bad = request;
  finish(pair, accepted);
  return error;
}

int post_receive(ibv_qp* base, ibv_recv_wr* request, ibv_recv_wr** bad) {
  QueuePair& pair = QueuePair::of(base);
  int error = call_error("ibv_post_recv", base->context);
  const std::lock_guard guard(pair.receive_lock);
  while (error == 0 && request != nullptr) {
    error = add_receive(pair, *request);
    if (error == 0) request = request->next;
  }
  if (error != 0) *bad = request;
  if (pair.queues->receive_awaited) ring_doorbell(pair);
  return error;
}

// As in rdma-core, an operation that was not asked for has no function.
void set_posting_functions(QueuePair& pair, uint64_t operations) {
  pair.wr_start = start;
  pair.wr_complete = complete;
  pair.wr_abort = [](ibv_qp_ex* base) { finish(QueuePair::of(base), 0); };
  pair.wr_set_ud_addr = set_address;
  pair.wr_set_sge_list = [](ibv_qp_ex* base, size_t count, const ibv_sge* pieces) {
    forget_data(base);
    set_pieces(base, count, pieces);
  };
  pair.wr_set_sge = [](ibv_qp_ex* base, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge piece{address, length, key};
    base->wr_set_sge_list(base, 1, &piece);
  };
  pair.wr_set_inline_data_list = [](ibv_qp_ex* base, size_t count, const ibv_data_buf* pieces) {
    forget_data(base);
    for (const auto& piece : std::span(pieces, count))
      append_inline(base, piece.addr, piece.length);
  };
  pair.wr_set_inline_data = [](ibv_qp_ex* base, void* address, size_t length) {
    forget_data(base);
    append_inline(base, address, length);
  };

  const auto offer = [operations](uint64_t operation, auto& slot, auto function) {
    if ((operations & operation) != 0) slot = function;
  };
  offer(IBV_QP_EX_WITH_SEND, pair.wr_send, [](ibv_qp_ex* base) { add(base, {}); });
  offer(IBV_QP_EX_WITH_SEND_WITH_IMM, pair.wr_send_imm, [](ibv_qp_ex* base, __be32 immediate) {
    add(base, {.has_immediate = true, .immediate = immediate});
  });
  offer(IBV_QP_EX_WITH_RDMA_READ, pair.wr_rdma_read,
        [](ibv_qp_ex* base, uint32_t key, uint64_t address) {
          add(base, {.operation = Operation::kRead, .remote_key = key, .remote_address = address});
        });
  offer(IBV_QP_EX_WITH_RDMA_WRITE, pair.wr_rdma_write,
        [](ibv_qp_ex* base, uint32_t key, uint64_t address) {
          add(base, {.operation = Operation::kWrite, .remote_key = key, .remote_address = address});
        });
  offer(IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, pair.wr_rdma_write_imm,
        [](ibv_qp_ex* base, uint32_t key, uint64_t address, __be32 immediate) {
          add(base, {.operation = Operation::kWrite,
                     .has_immediate = true,
                     .immediate = immediate,
                     .remote_key = key,
                     .remote_address = address});
        });
}

}  // namespace efa_model
