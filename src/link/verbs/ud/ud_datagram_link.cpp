#include "link/verbs/ud/ud_datagram_link.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

constexpr size_t kMostKeptHandles = 4096;

// Where the sender's address is within a route header. RoCE over IPv4 has an IP header at its end.
constexpr size_t kSourceGid = 8;
constexpr size_t kSourceIpv4 = 32;

}  // namespace

UdDatagramLink::UdDatagramLink(Poller& poller, Receiver& receiver,
                               std::shared_ptr<VerbsDevice> device, size_t headroom)
    : receiver_(receiver),
      headroom_(headroom),
      device_(std::move(device)),
      qp_(*device_, poller, DatagramQp::Service::kUd, make_qkey()) {}

int UdDatagramLink::send(const wire::Address& to, std::span<const iovec> payload) {
  size_t size = 0;
  for (const iovec& piece : payload) size += piece.iov_len;
  if (size > device_->caps().datagram_size()) return EMSGSIZE;
  if (const char* reason = qp_.failure()) throw Error(EIO, reason);
  if (qp_.free_slots() == 0 || qp_.stopped()) return EAGAIN;
  const HandleRef& handle = handle_for(to);
  std::byte* next = qp_.next_slot().bytes;
  for (const iovec& piece : payload) {
    copy_bytes(next, piece.iov_base, piece.iov_len);
    next += piece.iov_len;
  }
  if (device_->caps().efa) {
    store(next, address().host);
    size += kSourceGidSize;
  }
  qp_.send({handle->handle.get(), to.queue_pair, to.qkey}, size, address().qkey).handle = handle;
  qp_.flush();
  return 0;
}

const HandleRef& UdDatagramLink::handle_for(const wire::Address& peer) {
  const wire::Address port = peer.with_port(peer.port);
  if (const auto known = handles_.find(port); known != handles_.end()) return known->second;
  if (handles_.size() >= kMostKeptHandles) handles_.clear();
  try {
    return handles_.emplace(port, device_->handles().get(port)).first->second;
  } catch (const Error& error) {
    if (error.code() != ENOMEM || handles_.empty()) throw;
  }
  handles_.clear();
  return handles_.emplace(port, device_->handles().get(port)).first->second;
}

bool UdDatagramLink::poll() {
  const std::span<const ibv_wc> batch = qp_.completions().poll();
  for (const ibv_wc& completion : batch) {
    const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
    const bool failed = completion.status != IBV_WC_SUCCESS;
    if (failed && !flushed)
      log::warn("verbs: a datagram is lost: {}", device_->explain(completion));
    if (kind_of(completion) == WorkRequestKind::kSend) {
      qp_.release(qp_.slot_of(completion));
      if (failed && !flushed) qp_.resume_sending();
    } else if (flushed) {
      qp_.take_flushed(completion);
    } else if (completion.status == kNotPosted) {
      qp_.fail(device_->explain(completion));
    } else {
      const ConstBytes bytes = qp_.take_received(completion);
      const size_t trailer = device_->caps().efa ? kSourceGidSize : 0;
      if (failed || bytes.size() < kGrhSize + trailer) continue;
      receiver_.on_datagram(sender_of(completion, bytes),
                            bytes.first(bytes.size() - trailer).subspan(kGrhSize - headroom_));
    }
  }
  qp_.repost_receives();
  return !batch.empty();
}

wire::Address UdDatagramLink::sender_of(const ibv_wc& completion, ConstBytes arrival) {
  wire::Address sender = address();
  if (device_->caps().efa) {
    sender.host = load<decltype(sender.host)>(arrival.last(kSourceGidSize).data());
  } else if (holds_ipv4(sender)) {
    copy_bytes(&sender.host[sender.host.size() - sizeof(in_addr)], &arrival[kSourceIpv4],
               sizeof(in_addr));
  } else {
    sender.host = load<decltype(sender.host)>(&arrival[kSourceGid]);
  }
  if (device_->caps().port.link_layer == IBV_LINK_LAYER_INFINIBAND) sender.port = completion.slid;
  sender.queue_pair = completion.src_qp;
  sender.qkey = (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? completion.imm_data : 0;
  return sender;
}

}  // namespace weft::link::verbs
