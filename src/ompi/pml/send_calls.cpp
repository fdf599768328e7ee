#include "ompi/core/guard.hpp"
#include "ompi/pml/calls.hpp"
#include "ompi/pml/message_request.hpp"

namespace weft::ompi {
namespace {

using SendMode = mca_pml_base_send_mode_t;

MessageRequest::Kind kind_of(SendMode mode) {
  using enum MessageRequest::Kind;
  if (mode == MCA_PML_BASE_SEND_SYNCHRONOUS) return kSynchronousSend;
  return mode == MCA_PML_BASE_SEND_BUFFERED ? kBufferedSend : kSend;
}

// True if the message has left, or has been copied to wait. It then needs no request. Copying may
// block, since the copies have a limit.
template <bool MayBlock>
bool send_at_once(const Message& message, SendMode mode) {
  if (mode == MCA_PML_BASE_SEND_SYNCHRONOUS || !message.buffer.contiguous() ||
      is_revoked(*message.comm) || message.buffer.located().on_device()) {
    return false;
  }
  Communicator& communicator = Communicator::of(*message.comm);
  const fi_addr_t to = communicator.address(message.peer);
  const iovec piece = message.buffer.as_one_piece();
  const engine::OpRequest send{.buffer = {&piece, 1},
                               .size = piece.iov_len,
                               .flags = kSendFlags | FI_INJECT,
                               .data = static_cast<uint32_t>(message.comm->c_my_rank),
                               .tag = communicator.tag(message.tag)};
  if (MayBlock && send.size <= engine::kMaxInject && mode != MCA_PML_BASE_SEND_BUFFERED) {
    Endpoint::get().post([&](engine::Worker& worker) { return worker.send(to, send); });
    return true;
  }
  return Endpoint::get().with_worker(
      [&](engine::Worker& worker) { return worker.try_send(to, send); });
}

[[gnu::noinline]] MessageRequest& start_send(const Message& message, SendMode mode) {
  MessageRequest& request = MessageRequest::make(kind_of(mode), message);
  request.start();
  return request;
}

// A buffered send that finds no room fails at once, and not in its wait.
void fail_early(MessageRequest& request) {
  if (REQUEST_COMPLETE(&request) && request.req_status.MPI_ERROR == MPI_ERR_BUFFER)
    request.wait_and_free();
}

[[gnu::flatten]] void send(const void* address, size_t count, ompi_datatype_t* type, int to,
                           int tag, SendMode mode, ompi_communicator_t* comm) {
  if (!send_at_once<true>({{address, count, type}, to, tag, comm}, mode))
    start_send({{address, count, type}, to, tag, comm}, mode).wait_and_free();
}

[[gnu::flatten]] void isend(const void* address, size_t count, ompi_datatype_t* type, int to,
                            int tag, SendMode mode, ompi_communicator_t* comm,
                            ompi_request_t** result) {
  if (send_at_once<false>({{address, count, type}, to, tag, comm}, mode)) {
    *result = finished_send();
    return;
  }
  MessageRequest& request = start_send({{address, count, type}, to, tag, comm}, mode);
  fail_early(request);
  *result = &request;
}

void isend_init(const void* address, size_t count, ompi_datatype_t* type, int to, int tag,
                SendMode mode, ompi_communicator_t* comm, ompi_request_t** result) {
  *result = &MessageRequest::make(kind_of(mode), {{address, count, type}, to, tag, comm}, true);
}

}  // namespace

void add_send_calls(mca_pml_base_module_t& module) {
  module.pml_send = Guarded<send>::call;
  module.pml_isend = Guarded<isend>::call;
  module.pml_isend_init = Guarded<isend_init>::call;
}

}  // namespace weft::ompi
