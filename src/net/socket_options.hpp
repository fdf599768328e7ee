#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstddef>

#include "wire/address.hpp"

namespace weft::net {

inline bool set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

inline void set_traffic_class(int fd, int family, size_t dscp, int ecn = 0) {
  const bool v4 = family == AF_INET;
  set_option(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS,
             static_cast<int>(dscp << 2) | ecn);
}

// With the interface as its scope, if it is a link-local IPv6 address.
inline wire::SocketAddress scoped(const wire::Address& address, unsigned interface) {
  wire::SocketAddress result = address.to_sockaddr();
  if (address.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&result.v6.sin6_addr)) {
    result.v6.sin6_scope_id = interface;
  }
  return result;
}

// Empty for any other family than IP.
inline wire::Address address_of(const wire::SocketAddress& address) {
  return wire::Address::from_sockaddr(&address, address.size()).value_or(wire::Address{});
}

}  // namespace weft::net
