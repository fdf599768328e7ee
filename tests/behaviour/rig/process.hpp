// Peers in processes of their own, for cases that stop, kill or end one.
//
// A peer is this program executed again, which is safe under the sanitizers where a fork of a
// process with threads is not. It inherits the link and the settings, plays one Role, and exits
// with 0 unless an expectation failed. The two sides talk over a Line, outside libfabric.
#pragma once

#include <sys/types.h>

#include "behaviour/rig/endpoint.hpp"

namespace weft::behaviour {

class Line {
 public:
  explicit Line(int socket) : socket_(socket) {}

  void tell(uint64_t word = 0) const;
  void tell(Remote remote) const;
  void tell(const Address& address) const;

  // These block without a call to libfabric.
  uint64_t hear() const;
  Remote hear_remote() const;
  Address hear_address() const;

  // Drives this thread's queues while it waits.
  uint64_t serve() const;

  // Swaps addresses with the other side, which must call this too, and inserts the other's.
  fi_addr_t meet(const Endpoint& mine);
  const Address& address() const { return other_; }

 protected:
  int socket_;

 private:
  bool readable(int milliseconds) const;

  Address other_;
};

// Define these at namespace scope, so that every process knows them.
struct Role {
  using Play = void (*)(Line& parent);
  Role(const char* role_name, Play play);

  const char* name;
};

// Plays the role if these are a peer's arguments, and returns its exit status.
std::optional<int> play_role(int count, char** arguments);

// Opens an endpoint, meets the parent, tells it of a blank region of kServedSize bytes, and sends
// back each message with kEchoTag until the parent tells it anything. It first hears the port to
// take, or 0.
extern const Role kServer;
inline constexpr size_t kServedSize = 2 * kMiB;
inline constexpr uint64_t kEchoTag = 0xec40;

class Process : public Line {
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

// A process that plays kServer to `client`.
struct Server : Process {
  explicit Server(const Endpoint& client, uint16_t port = 0);

  testing::AssertionResult echoes(const Endpoint& client, size_t size = 100) const;

  fi_addr_t index;  // in the client's AV
  Remote region;
};

}  // namespace weft::behaviour
