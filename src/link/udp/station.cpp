#include "link/udp/station.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/udp/channel.hpp"
#include "link/udp/udp_link.hpp"
#include "net/interfaces.hpp"

namespace weft::link::udp {
namespace {

// More in flight than this only pushes the buffers out of the cache.
constexpr size_t kMostCredit = 4 * kMiB;

// Where the MTU is too small for the least of these, each datagram goes in pieces.
size_t datagram_size(const LinkInterface& interface) {
  const size_t headers = interface.address.family() == AF_INET ? 28 : 48;
  return std::clamp(interface.mtu - headers, wire::kSafeDatagram, wire::kMaxDatagram);
}

std::vector<LinkInterface> checked_interfaces(const LinkOptions& options) {
  std::vector<LinkInterface> interfaces = options.interfaces;
  if (interfaces.empty()) throw Error(EINVAL, "the udp link needs an interface");
  if (interfaces.size() > wire::kMaxRoutes) {
    log::warn("udp: using the first {} of {} interfaces", wire::kMaxRoutes, interfaces.size());
    interfaces.resize(wire::kMaxRoutes);
  }
  for (LinkInterface& interface : interfaces) {
    if (!interface.address.with_port(1).complete()) {
      throw Error(EINVAL, fmt::format("{} is not a host's address", interface.address.host_text()));
    }
    if (interface.mtu < net::kLeastMtu) {
      throw Error(EINVAL,
                  fmt::format("the MTU of {} is {}, and Weft needs {}",
                              interface.address.host_text(), interface.mtu, net::kLeastMtu));
    }
    if (options.context != 0) interface.address.port = 0;
  }
  return interfaces;
}

// The kernel counts its own overhead against the buffer: over a third, for a frame of 1500 bytes.
size_t credit_of(const SocketSet& sockets) {
  return std::min(sockets.listener(0).socket.receive_buffer() / 16 * 9, kMostCredit);
}

// How many leading bytes the two have in common, as far as those may name a subnet.
size_t affinity(const wire::Address& left, const wire::Address& right) {
  const auto* end = left.host.begin() + (left.family() == AF_INET ? 3 : 8);
  return static_cast<size_t>(std::mismatch(left.host.begin(), end, right.host.begin()).first -
                             left.host.begin());
}

}  // namespace

Station::Station(UdpLink& its_link, Host& its_host, const LinkOptions& options)
    : ChannelTable(its_link, its_host, options),
      sockets(host.poller(), checked_interfaces(options), options.settings) {
  commons.credit = reliable::CreditShare(credit_of(sockets));
  commons.lanes = std::clamp<size_t>(options.settings.udp_paths, 1, wire::kMaxLanes);
  take_name(sockets.listener(0).socket.address());
}

std::unique_ptr<packet::PacketChannel> Station::make_channel(uint64_t id) {
  return std::make_unique<UdpChannel>(*this, id);
}

void Station::note_traffic() {
  last_traffic = now;
  static_cast<UdpLink&>(link).wake();
}

wire::TransportParameters Station::terms() const {
  wire::TransportParameters terms{.datagram_size = wire::kMaxDatagram,
                                  .credit = commons.credit.opening()};
  for (const LinkInterface& interface : sockets.interfaces()) {
    terms.datagram_size =
        std::min(terms.datagram_size, static_cast<uint16_t>(datagram_size(interface)));
    if (&interface != &sockets.interfaces().front()) {
      terms.further[terms.further_count++] = interface.address;
    }
  }
  return terms;
}

std::vector<wire::SocketAddress> Station::destinations(
    const wire::SocketAddress& first, const wire::TransportParameters& peer) const {
  const std::vector<LinkInterface>& interfaces = sockets.interfaces();
  std::vector<wire::SocketAddress> result{first};
  // Each further interface takes the peer's that looks nearest, and of equals the least used.
  std::array<size_t, wire::kMaxRoutes> uses{};
  for (size_t route = 1; route < interfaces.size() && peer.further_count != 0; ++route) {
    const wire::Address& local = interfaces[route].address;
    const auto rank = [&](size_t index) {
      const wire::Address& remote = peer.further[index];
      return std::tuple(remote.kind == local.kind, affinity(local, remote), ~uses[index]);
    };
    size_t best = 0;
    for (size_t index = 1; index < peer.further_count; ++index) {
      if (rank(index) > rank(best)) best = index;
    }
    ++uses[best];
    result.push_back(scoped(peer.further[best], interfaces[route].index));
  }
  return result;
}

}  // namespace weft::link::udp
