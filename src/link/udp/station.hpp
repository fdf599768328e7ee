#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "link/options.hpp"
#include "link/packet/channel_table.hpp"
#include "link/udp/socket_set.hpp"

namespace weft::link::udp {

class UdpLink;

// A table with sockets.
class Station final : public packet::ChannelTable {
 public:
  // Binds. Throws Error.
  Station(UdpLink& its_link, Host& its_host, const LinkOptions& options);
  ~Station() { destroy_channels(); }

  void note_traffic() override;
  wire::TransportParameters terms() const override;

  // Where each route leads, for a peer whose first interface is at `first`.
  std::vector<wire::SocketAddress> destinations(const wire::SocketAddress& first,
                                                const wire::TransportParameters& peer) const;

  SocketSet sockets;

 private:
  std::unique_ptr<packet::PacketChannel> make_channel(uint64_t id) override;
};

}  // namespace weft::link::udp
