#include "cli/doctor/tcp_probe.hpp"

#include <cerrno>

#include "cli/common/tcp.hpp"

namespace weft::cli::doctor {
namespace {

constexpr Duration kConnectWait = 1500ms;  // long enough for a second SYN

Descriptor listen_within(const std::string& host, PortRange ports) {
  for (uint16_t port = ports.first;; ++port) {
    try {
      return tcp_listen(host, port);
    } catch (const Error& error) {
      if (error.code() != EADDRINUSE || port == ports.last) throw;
    }
  }
}

bool connects(const std::string& own, const std::string& other, uint16_t port) {
  try {
    return static_cast<bool>(tcp_connect(other, port, own, kConnectWait));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool dial_tcp_probe(ControlConnection& connection, const std::string& own,
                    const std::string& other) {
  const bool passes = connects(own, other, connection.receive().as<uint16_t>());
  connection.send(body_of(static_cast<uint8_t>(passes)));
  return passes;
}

bool await_tcp_probe(ControlConnection& connection, const std::string& own, PortRange ports) {
  const Descriptor listener = listen_within(own, ports);
  connection.send(body_of(local_address(listener).port));
  return connection.receive(connection.deadline() + kConnectWait).as<uint8_t>() != 0;
}

}  // namespace weft::cli::doctor
