#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "link/packet/reliable_channel.hpp"
#include "link/udp/socket.hpp"
#include "link/udp/socket_selector.hpp"

namespace weft::link::udp {

class UdpChannel final : public packet::ReliableChannel {
 public:
  UdpChannel(packet::PacketShared& shared, SocketSet& sockets, uint64_t id)
      : ReliableChannel(shared, id), selector_(sockets) {}

  void on_icmp_error(const IcmpError& error);

 private:
  void set_destination(const wire::Address& context) override;
  void open(const wire::TransportParameters& parameters, Duration round_trip) override;
  bool transmit(wire::PathId path, ConstBytes datagrams, size_t stride) override;
  std::string last_error_text() const override;

  int last_error_ = 0;  // the errno of a send or an ICMP error
  SocketSelector selector_;
};

}  // namespace weft::link::udp
