#include "link/udp/channel.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>

#include "base/error.hpp"

namespace weft::link::udp {
namespace {

// The length of the common prefix, as far as that may name a subnet.
size_t affinity(const wire::Address& left, const wire::Address& right) {
  const auto* end = left.host.begin() + (left.family() == AF_INET ? 3 : 8);
  return static_cast<size_t>(std::mismatch(left.host.begin(), end, right.host.begin()).first -
                             left.host.begin());
}

// One for each route. `first` is the peer's first interface.
std::vector<wire::SocketAddress> destinations(const std::vector<LinkInterface>& interfaces,
                                              const wire::SocketAddress& first,
                                              const wire::TransportParameters& peer) {
  std::vector<wire::SocketAddress> result{first};
  // Each further interface takes the peer's that looks nearest, and of equals the least used.
  std::array<size_t, wire::kMaxRoutes> uses{};
  for (size_t route = 1; route < interfaces.size() && peer.extra_count != 0; ++route) {
    const wire::Address& local = interfaces[route].address;
    const auto rank = [&](size_t index) {
      const wire::Address& remote = peer.extra_addresses[index];
      return std::tuple(remote.kind == local.kind, affinity(local, remote), ~uses[index]);
    };
    size_t best = 0;
    for (size_t index = 1; index < peer.extra_count; ++index) {
      if (rank(index) > rank(best)) best = index;
    }
    ++uses[best];
    result.push_back(scoped(peer.extra_addresses[best], interfaces[route].index));
  }
  return result;
}

}  // namespace

void UdpChannel::set_destination(const wire::Address& context) {
  selector_.destinations = {scoped(context, selector_.interfaces()[0].index)};
}

void UdpChannel::open(const wire::TransportParameters& parameters, Duration round_trip) {
  selector_.destinations =
      destinations(selector_.interfaces(), selector_.destinations[0], parameters);
  connect(selector_.destinations.size(), parameters, round_trip);
  last_error_ = 0;
}

std::string UdpChannel::last_error_text() const {
  return last_error_ == 0 ? std::string() : errno_text(last_error_);
}

bool UdpChannel::transmit(wire::PathId path, ConstBytes datagrams, size_t stride) {
  const int error = selector_.send(path, datagrams, stride, shared_.now, unresponsive());
  if (error == EAGAIN) return false;
  if (error != 0 && error != ENOBUFS && error != EMSGSIZE) last_error_ = error;
  return true;
}

void UdpChannel::on_icmp_error(const IcmpError& error) {
  if (error.code != EMSGSIZE) last_error_ = error.code;
  if (error.code == ECONNREFUSED) on_port_unreachable(error.quoted);
}

}  // namespace weft::link::udp
