#include "link/udp/channel.hpp"

#include <cerrno>

#include "base/error.hpp"

namespace weft::link::udp {

void UdpChannel::aim(const wire::Address& context) {
  outlet_.destinations = {scoped(context, station().sockets.interfaces()[0].index)};
}

void UdpChannel::open(const wire::TransportParameters& terms, Duration round_trip) {
  outlet_.destinations = station().destinations(outlet_.destinations[0], terms);
  connect(outlet_.destinations.size(), terms, round_trip);
  last_error_ = 0;
}

std::string UdpChannel::trouble() const {
  return last_error_ == 0 ? std::string() : errno_text(last_error_);
}

bool UdpChannel::transmit(wire::PathId path, ConstBytes datagrams, size_t stride) {
  const int error = outlet_.send(path, datagrams, stride, table_.now, unresponsive());
  if (error == EAGAIN) return false;
  if (error != 0 && error != ENOBUFS && error != EMSGSIZE) last_error_ = error;
  return true;
}

void UdpChannel::on_icmp_error(const IcmpError& error) {
  if (error.code != EMSGSIZE) last_error_ = error.code;
  if (error.code == ECONNREFUSED) on_port_unreachable(error.quoted);
}

}  // namespace weft::link::udp
