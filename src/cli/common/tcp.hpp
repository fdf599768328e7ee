// Control connections between two hosts. Every failure throws Error.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

#include "base/descriptor.hpp"
#include "base/time.hpp"

namespace weft::cli {

struct TcpAddress {
  std::string host;  // numeric
  uint16_t port = 0;
};

// An empty `host` is every address of this host, and port 0 is any free one.
Descriptor tcp_listen(const std::string& host, uint16_t port);

Descriptor tcp_accept(const Descriptor& listener);

// Listens, prints the address on standard error, and accepts one connection.
Descriptor tcp_accept_one(const std::string& host, uint16_t port);

// An empty `source` leaves the choice to the routing table. A refusal is tried again for a
// moment, so that a script may start both ends at once.
Descriptor tcp_connect(const std::string& host, uint16_t port, const std::string& source,
                       Duration timeout);

TcpAddress local_address(const Descriptor& socket);
TcpAddress remote_address(const Descriptor& socket);

// An IPv4 address that is mapped into IPv6 comes out as IPv4.
TcpAddress numeric_address(const sockaddr_storage& address);

inline bool is_loopback(const std::string& numeric_host) {
  return numeric_host.starts_with("127.") || numeric_host == "::1";
}

}  // namespace weft::cli
