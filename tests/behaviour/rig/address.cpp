#include "behaviour/rig/address.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "behaviour/rig/endpoint.hpp"
#include "behaviour/rig/link.hpp"

namespace weft::behaviour {

Address Address::loopback(uint16_t port) {
  Address address;
  if (current_link().verbs()) {
    address.verbs = {VerbsAddress::kKind, 0, in6addr_loopback, port, 1};
  } else if (current_link().family == AF_INET) {
    address.v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  } else {
    address.v6 = {AF_INET6, htons(port), 0, in6addr_loopback};
  }
  return address;
}

uint16_t Address::port() const {
  if (verbs.kind == VerbsAddress::kKind) return 0;
  return ntohs(any.sa_family == AF_INET ? v4.sin_port : v6.sin6_port);
}

std::string Address::text() const {
  char host[INET6_ADDRSTRLEN] = "";
  if (verbs.kind == VerbsAddress::kKind) {
    return std::string("[") + inet_ntop(AF_INET6, &verbs.gid, host, sizeof host) +
           "]:" + std::to_string(verbs.queue_pair) + ":" + std::to_string(verbs.qkey) +
           (verbs.lid == 0 ? "" : ":" + std::to_string(verbs.lid));
  }
  const std::string service = ":" + std::to_string(port());
  if (any.sa_family == AF_INET)
    return inet_ntop(AF_INET, &v4.sin_addr, host, sizeof host) + service;
  return std::string("[") + inet_ntop(AF_INET6, &v6.sin6_addr, host, sizeof host) + "]" + service;
}

bool Address::operator==(const Address& other) const {
  return std::memcmp(&any, &other.any, size()) == 0;
}

// A UDP socket connected to itself matches no one else's datagrams, so the kernel refuses them.
VacantPort::VacantPort(uint16_t port) : address_(Address::loopback(port)) {
  if (current_link().verbs()) {
    address_ = Node().address();
    return;
  }
  socket_ = socket(current_link().family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  auto size = static_cast<socklen_t>(address_.size());
  if (bind(socket_, &address_.any, size) != 0 || getsockname(socket_, &address_.any, &size) != 0 ||
      connect(socket_, &address_.any, size) != 0) {
    const int error = errno;
    close(socket_);
    throw std::system_error(error, std::generic_category(), "reserving " + address_.text());
  }
}

VacantPort::~VacantPort() {
  if (socket_ >= 0) close(socket_);
}

}  // namespace weft::behaviour
