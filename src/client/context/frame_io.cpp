#include "client/context/frame_io.hpp"

#include <algorithm>

namespace weft::client {
namespace {

constexpr size_t kPostedReceives = 64;
constexpr size_t kSendBuffersPerSlab = 16;

}  // namespace

FrameIo::FrameIo(const OpenDomain& domain, size_t context, Registrar& registrar, RouteTable& routes)
    : endpoint_(domain.endpoints()[context]),
      inject_size_(std::min(domain.info().tx_attr->inject_size, kLongestInject)),
      frame_size_(sizeof(AmHeader) + largest_payload(domain)),
      receives_(std::clamp<size_t>(domain.info().rx_attr->size, 1, kPostedReceives)),
      routes_(routes),
      send_buffers_(registrar, context, FI_SEND, kSendBuffersPerSlab),
      receive_buffers_(registrar, context, FI_RECV, receives_) {}

size_t FrameIo::largest_payload(const OpenDomain& domain) {
  return std::min(domain.info().ep_attr->max_msg_size, FrameBuffer::kCapacity) - sizeof(AmHeader);
}

void FrameIo::open_receives() {
  for (size_t count = 0; count < receives_; ++count) {
    FrameBuffer& buffer = receive_buffers_.take();
    buffer.kind = OpContext::Kind::kReceive;
    const ssize_t result = try_receive(buffer);
    if (result == -FI_EAGAIN) {
      unposted_.push_back(buffer);
    } else {
      check(result, "post a receive");
    }
  }
}

[[gnu::noinline]] int FrameIo::send_from_buffer(PeerRoute& route, AmHeader header,
                                                ConstBytes payload, bool counted, uint64_t flags) {
  FrameBuffer* buffer = nullptr;
  try {
    buffer = &send_buffers_.take();
  } catch (const std::exception&) {
    return sending() ? -FI_EAGAIN : -FI_ENOMEM;
  }
  buffer->kind = OpContext::Kind::kSend;
  buffer->stream = counted ? header.stream : 0;
  copy_bytes(store(buffer->bytes.data(), header), payload.data(), payload.size());
  const iovec frame{buffer->bytes.data(), sizeof header + payload.size()};
  const fi_msg message{.msg_iov = &frame,
                       .desc = &buffer->descriptor,
                       .iov_count = 1,
                       .addr = route.destination,
                       .context = static_cast<OpContext*>(buffer)};
  if (const ssize_t result = fi_sendmsg(endpoint_.transmit, &message, FI_COMPLETION | flags)) {
    send_buffers_.give(*buffer);
    return static_cast<int>(result);
  }
  ++sending_;
  route.stream.in_flight += counted ? 1 : 0;
  return 0;
}

void FrameIo::send_control(PeerRoute& route, AmHeader header) {
  RingQueue<AmHeader>& waiting = route.waiting_controls;
  if (waiting.empty() && send(route, header, {}, false) != -FI_EAGAIN) return;
  route.heard |= route.idle();
  const bool outdates_last = !waiting.empty() && waiting.back().kind == AmOpcode::kConfirm &&
                             header.kind == AmOpcode::kConfirm &&
                             waiting.back().stream == header.stream;
  (outdates_last ? waiting.back() : waiting.append()) = header;
  routes_.note_backlog(route);
}

void FrameIo::retry_controls(PeerRoute& route) {
  RingQueue<AmHeader>& waiting = route.waiting_controls;
  while (!waiting.empty() && send(route, waiting.front(), {}, false) != -FI_EAGAIN) {
    waiting.pop_front();
  }
}

}  // namespace weft::client
