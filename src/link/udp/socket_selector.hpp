#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "link/udp/socket_set.hpp"
#include "wire/address.hpp"
#include "wire/packet.hpp"

namespace weft::link::udp {

// One channel's destinations, and the socket for each packet.
//
// A streak of data packets on one path earns that path a connected socket, until they stop. That
// socket is out of the poller while all goes well. It can only receive a reset or an ICMP error,
// and then data goes unanswered, so the probe that follows puts it back in the poller.
class SocketSelector {
 public:
  explicit SocketSelector(SocketSet& sockets) : sockets_(sockets) {}
  SocketSelector(const SocketSelector&) = delete;
  SocketSelector& operator=(const SocketSelector&) = delete;
  ~SocketSelector() { drop_connected(); }

  const std::vector<LinkInterface>& interfaces() const { return sockets_.interfaces(); }

  // Returns 0 or an errno.
  int send(wire::PathId path, ConstBytes datagrams, size_t stride, Time now, bool unresponsive);

  std::vector<wire::SocketAddress> destinations;  // by route

 private:
  void on_streak(wire::PathId path);
  void drop_connected();

  SocketSet& sockets_;
  PolledSocket* connected_ = nullptr;
  Time last_data_{};
  Time no_connect_until_{};
  uint8_t streak_ = 0;
  wire::PathId streak_path_{};
  wire::PathId connected_path_{};
};

}  // namespace weft::link::udp
