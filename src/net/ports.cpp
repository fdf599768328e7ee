#include "net/ports.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/random.hpp"

namespace weft::net {
namespace {

// Returns 0 or an errno.
int bind_to(int socket, wire::SocketAddress local, unsigned port) {
  (local.any.sa_family == AF_INET ? local.v4.sin_port : local.v6.sin6_port) =
      htons(static_cast<uint16_t>(port));
  return bind(socket, &local.any, local.size()) == 0 ? 0 : errno;
}

// Starts at a random port, so that a new endpoint seldom gets packets meant for a closed one.
int bind_to_one_of(int socket, const wire::SocketAddress& local, unsigned first, unsigned count) {
  const uint64_t start = random_u64() >> 1;
  int error = EADDRINUSE;
  for (unsigned tried = 0; tried < count && error == EADDRINUSE; ++tried) {
    error = bind_to(socket, local, first + static_cast<unsigned>((start + tried) % count));
  }
  return error;
}

int bind_within(int socket, const wire::SocketAddress& local, PortRange range, PortUse use) {
  const unsigned count = range.last - range.first + 1U;
  const unsigned lower = (count + 1) / 2;
  if (use == PortUse::kListening) {
    const int error = bind_to_one_of(socket, local, range.first, lower);
    if (error != EADDRINUSE) return error;
  }
  return bind_to_one_of(socket, local, range.first + lower, count - lower);
}

}  // namespace

wire::Address bind_port(int socket, wire::SocketAddress local, PortRange range, PortUse use) {
  socklen_t size = local.size();
  const wire::Address wanted = wire::Address::from_sockaddr(&local, size).value_or(wire::Address{});
  if (wanted.port == 0 && range.first != 0) {
    if (const int error = bind_within(socket, local, range, use); error != 0) {
      throw Error(error,
                  fmt::format("no port of FI_WEFT_PORT_RANGE={}-{} is to be had on {}: {}",
                              range.first, range.last, wanted.host_text(), errno_text(error)));
    }
  } else if (const int error = bind_to(socket, local, wanted.port); error != 0) {
    throw Error(error, fmt::format("binding to {}: {}", wanted.text(), errno_text(error)));
  }
  if (getsockname(socket, &local.any, &size) != 0) throw_errno("getsockname");
  return wire::Address::from_sockaddr(&local, size).value_or(wanted);
}

}  // namespace weft::net
