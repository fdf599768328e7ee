#include "ompi/core/guard.hpp"
#include "ompi/pml/calls.hpp"
#include "ompi/pml/message_request.hpp"

namespace weft::ompi {
namespace {

using enum MessageRequest::Kind;

void irecv_init(void* address, size_t count, ompi_datatype_t* type, int from, int tag,
                ompi_communicator_t* comm, ompi_request_t** result) {
  *result = &MessageRequest::make(kReceive, {{address, count, type}, from, tag, comm}, true);
}

[[gnu::noinline]] MessageRequest& start_any_receive(void* address, size_t count,
                                                    ompi_datatype_t* type, int from, int tag,
                                                    ompi_communicator_t* comm) {
  MessageRequest& request =
      MessageRequest::make(kReceive, {{address, count, type}, from, tag, comm});
  request.start();
  return request;
}

[[gnu::always_inline]] inline MessageRequest& start_receive(void* address, size_t count,
                                                            ompi_datatype_t* type, int from,
                                                            int tag, ompi_communicator_t* comm) {
  if (auto* request = MessageRequest::try_plain_receive({{address, count, type}, from, tag, comm}))
      [[likely]]
    return *request;
  return start_any_receive(address, count, type, from, tag, comm);
}

[[gnu::flatten]] void irecv(void* address, size_t count, ompi_datatype_t* type, int from, int tag,
                            ompi_communicator_t* comm, ompi_request_t** result) {
  *result = &start_receive(address, count, type, from, tag, comm);
}

[[gnu::flatten]] void recv(void* address, size_t count, ompi_datatype_t* type, int from, int tag,
                           ompi_communicator_t* comm, ompi_status_public_t* status) {
  start_receive(address, count, type, from, tag, comm).wait_and_free(status);
}

// Polls only if nothing has come yet. A `claim` is the context of the receive that gets the
// message.
std::optional<engine::Envelope> look_for(int from, int tag, ompi_communicator_t& comm, void* claim,
                                         ompi_status_public_t* status) {
#if OPAL_ENABLE_FT_MPI
  if (is_revoked(comm)) throw MpiError(MPI_ERR_REVOKED);
#endif
  Communicator& communicator = Communicator::of(comm);
  const fi_addr_t source = communicator.source(from);
  const auto probe = [&](engine::Worker& worker) {
    return worker.probe(source, communicator.tag(tag), Communicator::ignored_bits(tag), claim);
  };
  std::optional<engine::Envelope> found = Endpoint::get().with_worker(probe);
  if (!found) {
    opal_progress();
    found = Endpoint::get().with_worker(probe);
  }
  if (found && status != MPI_STATUS_IGNORE) {
    fill_status(*status, found->tag, found->data, found->size);
    status->_cancelled = 0;
  }
  return found;
}

void iprobe(int from, int tag, ompi_communicator_t* comm, int* matched,
            ompi_status_public_t* status) {
  *matched = look_for(from, tag, *comm, nullptr, status) ? 1 : 0;
}

void probe(int from, int tag, ompi_communicator_t* comm, ompi_status_public_t* status) {
  while (!look_for(from, tag, *comm, nullptr, status)) continue;
}

// The request is made before the probe, since a claimed message cannot be put back.
void improbe(int from, int tag, ompi_communicator_t* comm, int* matched, ompi_message_t** result,
             ompi_status_public_t* status) {
  const auto drop = [](MessageRequest* unused) { unused->drop_reference(); };
  std::unique_ptr<MessageRequest, decltype(drop)> request(
      &MessageRequest::make(kMatchedReceive, {{nullptr, 0, MPI_BYTE}, from, tag, comm}));
  std::unique_ptr<ompi_message_t, void (*)(ompi_message_t*)> message(ompi_message_alloc(),
                                                                     ompi_message_return);
  if (!message) throw std::bad_alloc();
  const auto found = look_for(from, tag, *comm, request->context(), status);
  *matched = found ? 1 : 0;
  *result = MPI_MESSAGE_NULL;
  if (!found) return;
  message->comm = comm;
  message->req_ptr = request.release();
  message->peer = static_cast<int>(found->data);
  message->count = found->size;
  *result = message.release();
}

void mprobe(int from, int tag, ompi_communicator_t* comm, ompi_message_t** result,
            ompi_status_public_t* status) {
  for (int matched = 0; matched == 0;) improbe(from, tag, comm, &matched, result, status);
}

MessageRequest& start_matched(const TypedBuffer& buffer, ompi_message_t*& message) {
  auto& request = *static_cast<MessageRequest*>(message->req_ptr);
  ompi_message_return(std::exchange(message, MPI_MESSAGE_NULL));
  request.set_buffer(buffer);
  request.start();
  return request;
}

void imrecv(void* address, size_t count, ompi_datatype_t* type, ompi_message_t** message,
            ompi_request_t** result) {
  *result = &start_matched({address, count, type}, *message);
}

void mrecv(void* address, size_t count, ompi_datatype_t* type, ompi_message_t** message,
           ompi_status_public_t* status) {
  start_matched({address, count, type}, *message).wait_and_free(status);
}

}  // namespace

void add_receive_calls(mca_pml_base_module_t& module) {
  module.pml_irecv_init = Guarded<irecv_init>::call;
  module.pml_irecv = Guarded<irecv>::call;
  module.pml_recv = Guarded<recv>::call;
  module.pml_iprobe = Guarded<iprobe>::call;
  module.pml_probe = Guarded<probe>::call;
  module.pml_improbe = Guarded<improbe>::call;
  module.pml_mprobe = Guarded<mprobe>::call;
  module.pml_imrecv = Guarded<imrecv>::call;
  module.pml_mrecv = Guarded<mrecv>::call;
}

}  // namespace weft::ompi
