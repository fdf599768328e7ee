#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "link/packet/reliable_channel.hpp"
#include "link/udp/socket.hpp"
#include "link/udp/socket_selector.hpp"

namespace weft::link::udp {

// One connection on real sockets.
class UdpChannel final : public packet::ReliableChannel {
 public:
  UdpChannel(packet::PacketShared& shared, SocketSet& sockets, uint64_t id)
      : ReliableChannel(shared, id), outlet_(sockets) {}

  void on_icmp_error(const IcmpError& error);

 private:
  void aim(const wire::Address& context) override;
  void open(const wire::TransportParameters& terms, Duration round_trip) override;
  bool transmit(wire::PathId path, ConstBytes datagrams, size_t stride) override;
  std::string trouble() const override;

  int last_error_ = 0;  // the errno of a send or an ICMP error
  Outlet outlet_;
};

}  // namespace weft::link::udp
