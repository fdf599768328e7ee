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
  if (error.code != ECONNREFUSED) {
    if (error.code != EMSGSIZE) last_error_ = error.code;
    return;
  }
  // The port may have opened since it refused a hello.
  if (error.quoted.type == wire::PacketType::kHello) {
    if (state_ == State::kConnecting && !answered_since(error.quoted)) {
      end(Cause::kRefused, "nothing listens at its port");
    }
  } else if (state_ == State::kClosing) {
    forget();
  } else if (state_ == State::kOpen) {
    enlist();
    if (connection_->on_refused(error.quoted.path, table_.now)) {
      end(Cause::kRefused, "its port is closed: the process has gone");
    }
  }
}

}  // namespace weft::link::udp
