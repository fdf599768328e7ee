#include "client/context/batch_io.hpp"

#include <rdma/fi_rma.h>

#include "base/endpoint_options.hpp"
#include "base/error.hpp"
#include "memory/segments.hpp"

namespace weft::client {
namespace {

constexpr size_t kMostSegments = kMaxListPieces;

// Over TCP each operation has a fixed cost, but a message may wait for two of them. A few more
// bytes than this would add a thirteenth GSO packet, which costs nearly as much as a full one.
constexpr size_t kLongestOnWeft = 756 * kKiB;
constexpr size_t kLongestOperation = 512 * kKiB;  // staging buffers come in powers of two

// RDMA copies directly only contiguous memory, which pays from this size on.
constexpr size_t kGoesAlone = 128 * kKiB;

ssize_t write_list(fid_ep* endpoint, const fi_msg_rma& message) {
  std::array<uint64_t, kMostSegments> addresses;
  for (size_t i = 0; i < message.iov_count; ++i) addresses[i] = message.rma_iov[i].addr;
  memory::touch_pages({message.msg_iov, message.iov_count});
  const ListWrite write{.destination = message.addr,
                        .pieces = message.msg_iov,
                        .addresses = addresses.data(),
                        .count = message.iov_count,
                        .key = message.rma_iov->key,
                        .context = message.context};
  return fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, kOptionListWrite, &write, sizeof write);
}

}  // namespace

BatchIo::BatchIo(const OpenDomain& domain, const TxRx& endpoint, Loans& loans,
                 RequestPool& requests, RouteTable& routes, AmSender& sender)
    : endpoint_(endpoint.transmit),
      most_segments_(
          domain.is_weft() ? std::min(domain.info().tx_attr->rma_iov_limit, kMostSegments) : 1),
      has_lists_(domain.is_weft()),
      longest_(std::min(domain.info().ep_attr->max_msg_size,
                        domain.is_weft() ? kLongestOnWeft : kLongestOperation)),
      loans_(loans),
      requests_(requests),
      routes_(routes),
      sender_(sender) {}

void BatchIo::start(RequestState& batch) {
  PeerRoute& route = *batch.route;
  batch.next_piece = 0;
  route.waiting_batches.push_back(batch);
  retry(route);
  if (!route.waiting_batches.empty()) routes_.note_backlog(route);
}

void BatchIo::retry(PeerRoute& route) {
  while (!route.waiting_batches.empty() && post_pieces(route.waiting_batches.front())) {
  }
}

// False if the rest has to wait.
bool BatchIo::post_pieces(RequestState& batch) try {
  while (batch.next_piece < batch.pieces.size()) {
    if (!batch.route->window.has_room()) return false;
    const ssize_t result = loans_.lend(batch, [&](Loan& loan) { return post_next(batch, loan); });
    if (result == -FI_EAGAIN) return false;
    if (result != 0) {
      const auto error = static_cast<int>(-result);
      requests_.fail(batch, code_of(error), reason_for(error));
      return true;
    }
  }
  if (batch.notification_due && (batch.loans == 0 || sender_.can_follow_pieces(batch))) {
    settle(batch);
  } else {
    requests_.end(batch);
  }
  return true;
} catch (const Exception& failure) {
  if (!batch.route->loans.empty()) return false;  // registered memory will come back
  requests_.fail(batch, failure.code(), failure.what());
  return true;
} catch (const Error& error) {
  requests_.fail(batch, Code::kProvider, error.what());  // a GPU's copy
  return true;
}

ssize_t BatchIo::post_next(RequestState& batch, Loan& loan) const {
  const std::span<const Piece> pieces = batch.pieces;
  std::array<iovec, kMostSegments> local;
  std::array<fi_rma_iov, kMostSegments> remote;
  std::array<void*, kMostSegments> descriptors;
  size_t count = 0;
  size_t next = batch.next_piece;
  size_t progress = batch.progress;
  loan.size = 0;
  const bool is_put = batch.type == RequestType::kPut;
  const bool as_list = has_lists_ && is_put && !batch.mr;
  while (count < (as_list ? kMostSegments : most_segments_) && next < pieces.size() &&
         loan.size < longest_) {
    const Piece& piece = pieces[next];
    const bool goes_alone = piece.size - progress >= kGoesAlone;
    if (count != 0 && goes_alone) break;
    const size_t size = std::min(piece.size - progress, longest_ - loan.size);
    local[count] = {batch.copy_to + piece.local + progress, size};
    remote[count] = {batch.remote_address + piece.remote + progress, size, batch.key};
    descriptors[count++] = batch.data_descriptor;
    loan.size += size;
    progress += size;
    if (progress < piece.size) break;
    ++next;
    progress = 0;
    if (goes_alone) break;
  }

  if (batch.staged) {
    descriptors[0] = loans_.prepare_staging(loan);
    if (is_put) {
      memory::gather({local.data(), 1}, 0, {loan.staging.data(), loan.size});
    } else {
      loan.copy_to = static_cast<std::byte*>(local[0].iov_base);
    }
    local[0].iov_base = loan.staging.data();
  }
  const fi_msg_rma message{.msg_iov = local.data(),
                           .desc = descriptors.data(),
                           .iov_count = count,
                           .addr = batch.route->destination,
                           .rma_iov = remote.data(),
                           .rma_iov_count = count,
                           .context = static_cast<OpContext*>(&loan)};
  loan.since = Clock::now();
  const ssize_t result =
      as_list  ? write_list(endpoint_, message)
      : is_put ? fi_writemsg(endpoint_, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
               : fi_readmsg(endpoint_, &message, FI_COMPLETION);
  if (result != 0) return result;
  batch.next_piece = next;
  batch.progress = progress;
  return 0;
}

void BatchIo::completed(Loan& loan) {
  loan.request->route->window.on_completed(loan.size, Clock::now() - loan.since);
  if (loan.copy_to == nullptr) return;
  try {
    const iovec piece{loan.copy_to, loan.size};
    memory::scatter({&piece, 1}, 0, {loan.staging.data(), loan.size});
  } catch (const std::exception& error) {
    requests_.fail(*loan.request, Code::kProvider, error.what());
  }
}

void BatchIo::settle(RequestState& request) {
  if (!std::exchange(request.notification_due, false)) return requests_.finish(request);
  request.unlink();
  request.ending = false;
  sender_.start(request);
}

}  // namespace weft::client
