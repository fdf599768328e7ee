// The control protocol between the coordinator and its two workers.
//
// The coordinator is the command's own process and never opens a provider, so it can still report
// when one crashes or hangs. It sends each request to both workers, the initiator and the target,
// and waits for both replies. Every request takes a short time, so a worker needs no timer: a
// late worker is killed. A worker on another host is reached through a listener, which relays.
//
//   kHello   kFind...   (kOpen kConnect (kPrepare kRun...)... kClose)...   kQuit
#pragma once

#include <array>
#include <cstdint>

#include "cli/bench/test.hpp"
#include "cli/common/framed_socket.hpp"
#include "cli/common/memory_choice.hpp"

namespace weft::cli::bench {

enum MessageType : uint32_t {
  // Requests: body -> body of the kDone reply.
  kHello = 0x74666577,  // HelloRequest -> the worker's CPU as int64_t, or -1
  kFind,                // a provider's name -> its full name
  kOpen,                // OpenRequest -> FabricAddress
  kConnect,             // the other's FabricAddress -> nothing
  kPrepare,             // Test -> RemoteMemory
  kRun,                 // Batch -> the initiator's clock readings, as int64_t nanoseconds
  kClose,               // nothing -> nothing
  kQuit,                // nothing; there is no reply

  // Replies.
  kDone,
  kUnavailable,  // why the provider cannot do this
  kFailed,       // why the run must end
};

inline constexpr uint64_t kProtocolVersion = 2;

struct HelloRequest {
  uint64_t version = kProtocolVersion;
  int64_t timeout_ns;
};

enum class Role : uint32_t { kInitiator, kTarget };

struct OpenRequest {
  std::array<char, 128> provider;
  TestOp operation;
  Role role;
  uint32_t may_share_cpu;  // with the other worker
  MemoryChoice memory;
};

using FabricAddress = std::array<char, 256>;

struct RemoteMemory {
  uint64_t address;
  uint64_t key;
};

enum class Check : uint64_t { kStamps, kEveryByte };

inline constexpr uint64_t kMostWindows = 65536;

struct Batch {
  uint64_t windows;
  uint64_t first;  // the number of its first payload; no two batches share one
  Check check;
  RemoteMemory remote;
};

// The answer kUnavailable, as an exception.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace weft::cli::bench
