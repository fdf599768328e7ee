// Peers in processes of their own, for cases that stop, kill or end one.
//
// A peer is this program executed again, which is safe under the sanitizers where a fork of a
// process with threads is not. It inherits the link and the settings, runs one Role, and exits
// with 0 unless an expectation failed. The two sides talk over a ControlSocket, outside libfabric.
#pragma once

#include <sys/types.h>

#include "behaviour/rig/endpoint.hpp"

namespace weft::behaviour {

class ControlSocket {
 public:
  explicit ControlSocket(int socket) : socket_(socket) {}

  void send_value(uint64_t word = 0) const;
  void send_value(Remote remote) const;
  void send_value(const Address& address) const;

  // These block without a call to libfabric.
  uint64_t receive_value() const;
  Remote receive_remote() const;
  Address receive_address() const;

  // Drives this thread's queues while it waits.
  uint64_t receive_with_progress() const;

  // Swaps addresses with the other side, which must call this too, and inserts the other's.
  fi_addr_t exchange_addresses(const Endpoint& mine);
  const Address& address() const { return other_; }

 protected:
  int socket_;

 private:
  bool readable(int milliseconds) const;

  Address other_;
};

// Define these at namespace scope, so that every process knows them.
struct Role {
  using Main = void (*)(ControlSocket& parent);
  Role(const char* role_name, Main role_main);

  const char* name;
};

// Runs the role if these are a peer's arguments, and returns its exit status.
std::optional<int> run_role(int count, char** arguments);

// Receives the port to take (or 0), opens an endpoint, exchanges addresses, and sends the key of a
// blank region of kServedSize bytes. Then echoes each message with kEchoTag until the parent
// sends any value.
extern const Role kServer;
inline constexpr size_t kServedSize = 2 * kMiB;
inline constexpr uint64_t kEchoTag = 0xec40;

class Process : public ControlSocket {
 public:
  explicit Process(const Role& role);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // These return once the signal has had its effect.
  void stop() const;
  void kill();
  void resume() const;

  // For a peer that stops itself.
  void await_stop() const;

  // Waits for the process to end, and drives this thread's queues meanwhile.
  testing::AssertionResult succeeds();

 private:
  pid_t id_ = 0;
};

// A process that runs kServer for `client`.
struct Server : Process {
  explicit Server(const Endpoint& client, uint16_t port = 0);

  testing::AssertionResult echoes(const Endpoint& client, size_t size = 100) const;

  fi_addr_t index;  // in the client's AV
  Remote region;
};

}  // namespace weft::behaviour
