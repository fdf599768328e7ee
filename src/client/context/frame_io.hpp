// Moves frames through the endpoint, and keeps receives posted.
#pragma once

#include <array>

#include "client/context/pool.hpp"
#include "client/context/route.hpp"

namespace weft::client {

struct FrameBuffer : OpContext, ListNode<> {
  static constexpr size_t kCapacity = 16 * kKiB;  // the most that ofi_rxm sends eagerly

  uint64_t stream = 0;  // the stream whose `in_flight` counts this frame, or 0
  alignas(16) std::array<std::byte, kCapacity> bytes;
};

class FrameIo {
 public:
  FrameIo(const OpenDomain& domain, size_t context, Registrar& registrar, RouteTable& routes);

  static size_t largest_payload(const OpenDomain& domain);

  void open_receives();

  // Returns 0, or libfabric's negative error. With `counted`, a frame that is too long to inject
  // counts in its stream's `in_flight`.
  [[gnu::always_inline]] int send(PeerRoute& route, AmHeader header, ConstBytes payload,
                                  bool counted) {
    const size_t size = sizeof header + payload.size();
    if (size > inject_size_) return send_from_buffer(route, header, payload, counted);
    alignas(16) std::array<std::byte, kLongestInject> frame;
    copy_bytes(write_header(frame.data(), header), payload.data(), payload.size());
    return static_cast<int>(fi_inject(endpoint_.transmit, frame.data(), size, route.destination));
  }

  // Never injects, so there is always a completion.
  int send_from_buffer(PeerRoute& route, AmHeader header, ConstBytes payload, bool counted,
                       uint64_t flags = 0);

  // Sends in order, as soon as there is room. Frames for an unreachable peer are dropped.
  void send_control(PeerRoute& route, AmHeader header);
  void retry_controls(PeerRoute& route);

  void sent(FrameBuffer& buffer) {
    --sending_;
    send_buffers_.give(buffer);
  }
  bool sending() const { return sending_ != 0; }

  void post_receive(FrameBuffer& buffer) {
    if (try_receive(buffer) != 0) [[unlikely]]
      unposted_.push_back(buffer);
  }

  void retry_receives() {
    while (!unposted_.empty() && try_receive(unposted_.front()) == 0) unposted_.pop_front();
  }

 private:
  static constexpr size_t kLongestInject = kKiB;

  ssize_t try_receive(FrameBuffer& buffer) const {
    return fi_recv(endpoint_.receive, buffer.bytes.data(), frame_size_, buffer.descriptor,
                   FI_ADDR_UNSPEC, static_cast<OpContext*>(&buffer));
  }

  TxRx endpoint_;
  size_t inject_size_;
  size_t frame_size_;
  size_t receives_;
  size_t sending_ = 0;
  RouteTable& routes_;
  Pool<FrameBuffer> send_buffers_;
  Pool<FrameBuffer> receive_buffers_;
  List<FrameBuffer> unposted_;
};

}  // namespace weft::client
