#pragma once

#include <vector>

#include "base/settings.hpp"
#include "link/datagram/datagram_link.hpp"

namespace weft::link::datagram {

// Plain UDP. The headroom is zeros.
class UdpDatagramLink final : public DatagramLink {
 public:
  // Throws Error.
  UdpDatagramLink(Poller& poller, Receiver& receiver, const wire::Address& address, PortRange range,
                  size_t headroom);

  const wire::Address& address() const override { return address_; }
  int send(const wire::Address& to, std::span<const iovec> payload) override;

  bool poll() override;
  Time prepare_to_sleep(Time /*now*/) override { return kNever; }

 private:
  Receiver& receiver_;
  wire::Address address_;
  size_t headroom_;
  Descriptor socket_;
  std::vector<std::byte> buffer_;
};

// A UDP socket bound to `address`, whose port is filled in if it was 0. Throws Error.
Descriptor bind_udp(wire::Address& address, PortRange range);

}  // namespace weft::link::datagram
