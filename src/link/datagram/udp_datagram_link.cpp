#include "link/datagram/udp_datagram_link.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "net/ports.hpp"

namespace weft::link::datagram {
namespace {

constexpr size_t kLongestDatagram = 64 * kKiB;

}  // namespace

Descriptor bind_udp(wire::Address& address, PortRange range) {
  Descriptor result = Descriptor::open(
      [&] { return socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!result) throw_errno("creating a UDP socket");
  address = net::bind_port(result.get(), address.to_sockaddr(), range, net::PortUse::kListening);
  return result;
}

UdpDatagramLink::UdpDatagramLink(Poller& poller, Receiver& receiver, const wire::Address& address,
                                 PortRange range, size_t headroom)
    : receiver_(receiver),
      address_(address),
      headroom_(headroom),
      socket_(bind_udp(address_, range)),
      buffer_(headroom + kLongestDatagram) {
  // What does not fit the path is refused, not fragmented.
  const int refuse = IP_PMTUDISC_DO;
  const bool v4 = address.family() == AF_INET;
  setsockopt(socket_.get(), v4 ? IPPROTO_IP : IPPROTO_IPV6,
             v4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, &refuse, sizeof refuse);
  poller.add(socket_.get(), nullptr);
}

int UdpDatagramLink::send(const wire::Address& to, std::span<const iovec> payload) {
  wire::SocketAddress destination = to.to_sockaddr();
  const msghdr message{.msg_name = &destination,
                       .msg_namelen = destination.size(),
                       .msg_iov = const_cast<iovec*>(payload.data()),
                       .msg_iovlen = payload.size()};
  if (sendmsg(socket_.get(), &message, 0) >= 0) return 0;
  return errno == ENOBUFS || errno == EINTR ? EAGAIN : errno;
}

bool UdpDatagramLink::poll() {
  wire::SocketAddress source;
  socklen_t source_size = sizeof source;
  const ssize_t size =
      recvfrom(socket_.get(), &buffer_[headroom_], kLongestDatagram, 0, &source.any, &source_size);
  if (size < 0) return false;
  if (const auto address = wire::Address::from_sockaddr(&source, source_size)) {
    receiver_.on_datagram(*address,
                          ConstBytes(buffer_).first(headroom_ + static_cast<size_t>(size)));
  }
  return true;
}

}  // namespace weft::link::datagram
