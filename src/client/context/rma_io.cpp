#include "client/context/rma_io.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <algorithm>

namespace weft::client {
namespace {

constexpr uint64_t kAtTarget = FI_COMPLETION | FI_DELIVERY_COMPLETE;

// Each piece is a sign of life, so it has to take less than the time-out even on a slow link.
// Besides, several providers that state no limit fail near 2 GiB.
constexpr size_t kLargestPiece = 8 * kMiB;

}  // namespace

RmaIo::RmaIo(const OpenDomain& domain, const TxRx& endpoint, Operations& operations,
             RouteTable& routes)
    : endpoint_(endpoint.transmit),
      piece_size_(piece_size(domain)),
      provider_gives_up_(domain.is_weft()),
      operations_(operations),
      routes_(routes) {}

size_t RmaIo::piece_size(const OpenDomain& domain) {
  const size_t limit = domain.info().ep_attr->max_msg_size;
  return domain.is_weft() ? limit : std::min(limit, kLargestPiece);
}

void RmaIo::retry(PeerRoute& route) {
  while (!route.waiting_accesses.empty() && post(route.waiting_accesses.front())) {
  }
}

bool RmaIo::post(RequestState& operation) {
  const bool is_transfer = operation.type >= RequestState::Type::kPut;
  const ssize_t result = is_transfer ? post_transfer(operation) : post_atomic(operation);
  if (result == 0) [[likely]] {
    operation.with_provider = true;
    operation.unlink();
    operation.route->posted_accesses.push_back(operation);
    return true;
  }
  if (result == -FI_EAGAIN) return false;
  const auto error = static_cast<int>(-result);
  operations_.finish(operation, code_of(error), reason_for(error));
  return true;
}

ssize_t RmaIo::post_transfer(RequestState& operation) const {
  const size_t size = std::min(operation.size - operation.progress, piece_size_);
  const iovec local{operation.data + operation.progress, size};
  const fi_rma_iov remote{operation.remote_address + operation.progress, size, operation.key};
  const fi_msg_rma message{.msg_iov = &local,
                           .desc = &operation.data_descriptor,
                           .iov_count = 1,
                           .addr = operation.route->destination,
                           .rma_iov = &remote,
                           .rma_iov_count = 1,
                           .context = static_cast<OpContext*>(&operation)};
  return operation.type == RequestState::Type::kPut
             ? fi_writemsg(endpoint_, &message, kAtTarget)
             : fi_readmsg(endpoint_, &message, FI_COMPLETION);
}

ssize_t RmaIo::post_atomic(RequestState& operation) const {
  const fi_ioc operand{&operation.own_bytes[RequestState::kOperand], 1};
  const fi_ioc expected{&operation.own_bytes[RequestState::kExpected], 1};
  fi_ioc result{&operation.own_bytes[RequestState::kResult], 1};
  const fi_rma_ioc remote{operation.remote_address, 1, operation.key};
  void** descriptor = &operation.descriptor;
  fi_msg_atomic message{.msg_iov = &operand,
                        .desc = descriptor,
                        .iov_count = 1,
                        .addr = operation.route->destination,
                        .rma_iov = &remote,
                        .rma_iov_count = 1,
                        .datatype = operation.size == 4 ? FI_UINT32 : FI_UINT64,
                        .op = FI_SUM,
                        .context = static_cast<OpContext*>(&operation)};
  if (operation.type == RequestState::Type::kAdd)
    return fi_atomicmsg(endpoint_, &message, kAtTarget);
  if (operation.type == RequestState::Type::kCompareSwap) {
    message.op = FI_CSWAP;
    return fi_compare_atomicmsg(endpoint_, &message, &expected, descriptor, 1, &result, descriptor,
                                1, kAtTarget);
  }
  if (operation.type == RequestState::Type::kSwap) message.op = FI_ATOMIC_WRITE;
  return fi_fetch_atomicmsg(endpoint_, &message, &result, descriptor, 1, kAtTarget);
}

void RmaIo::completed(RequestState& operation) {
  operation.with_provider = false;
  if (operation.done) [[unlikely]]
    return operations_.on_late_completion(operation);
  operation.route->heard = true;
  if (operation.size - operation.progress > piece_size_) [[unlikely]] {
    operation.progress += piece_size_;
    operation.unlink();
    return start(operation);
  }
  if (operation.type == RequestState::Type::kGet && operation.copy_to != nullptr) {
    copy_bytes(operation.copy_to, operation.data, operation.size);
  }
  operations_.finish(operation);
}

void RmaIo::failed(RequestState& operation, int error, std::string_view reason) {
  operation.with_provider = false;
  if (operation.done) return operations_.on_late_completion(operation);
  operations_.finish(operation, code_of(error), reason);
}

// libfabric cannot take an operation back. Weft fails a dead peer's by itself. Other providers
// may keep them for ever, so they fail here, and are recycled if the provider returns them.
void RmaIo::fail_all(PeerRoute& route, std::string_view reason) {
  for (RequestState& operation : route.waiting_accesses) {
    operations_.finish(operation, Code::kPeerLost, reason);
  }
  if (provider_gives_up_) return;
  for (RequestState& operation : route.posted_accesses) {
    operations_.finish(operation, Code::kPeerLost, reason);
  }
}

}  // namespace weft::client
