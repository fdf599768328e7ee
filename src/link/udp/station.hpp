#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "link/options.hpp"
#include "link/packet/hub.hpp"
#include "link/udp/socket_set.hpp"

namespace weft::link::udp {

class UdpLink;

// A hub with sockets.
class Station final : public packet::Hub {
 public:
  // Binds. Throws Error.
  Station(UdpLink& its_link, Host& its_host, const Options& options);
  ~Station() { destroy_sessions(); }

  void note_traffic() override;
  wire::Terms terms() const override;

  // Where each route leads, for a peer whose first interface is at `first`.
  std::vector<wire::SocketAddress> destinations(const wire::SocketAddress& first,
                                                const wire::Terms& peer) const;

  SocketSet sockets;

 private:
  std::unique_ptr<packet::Session> make_session(uint64_t id) override;
};

}  // namespace weft::link::udp
