// What the library asks of the device over its socket, as it would ask a kernel driver. Both are
// built together, so the structures travel as they are. A message may carry one descriptor.
#pragma once

#include <liburing.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <string>
#include <string_view>
#include <variant>

#include "efa_model.h"
#include "queues.hpp"
#include "settings.hpp"

namespace efa_model {

inline constexpr const char* kSocketVariable = "EFA_MODEL_SOCKET";
inline constexpr uint32_t kPinSlots = 16384;  // io_uring's limit on registered buffers
inline constexpr int32_t kNotPinned = -1;

using Text = std::array<char, 1024>;

// The first message of a connection: the process's variables, as NAME=VALUE lines.
struct Hello {
  Text variables;
};
// Carries the pipe for asynchronous events. A socket will not carry an io_uring, so the device
// takes that from the process. The reply's number is 1 if it did.
struct OpenDevice {
  uint32_t index;
  int pin_ring;
  io_uring_params pin_ring_layout;
};
struct QueryPort {};
struct CreateDomain {};
// Carries the dmabuf, if there is one. `address` is then an offset in it.
struct RegisterRegion {
  uint32_t domain;
  uint32_t access;
  uint64_t address;
  uint64_t iova;
  uint64_t length;
  int32_t pin_slot;
};
struct DeregisterRegion {
  uint32_t key;
};
struct CreateHandle {
  uint32_t domain;
  Gid gid;
};
struct DestroyHandle {
  uint32_t number;
};
// Carries the channel's eventfd, if there is one. The reply carries the queue's memory.
struct CreateCompletionQueue {
  uint32_t depth;
};
struct DestroyCompletionQueue {
  uint32_t object;
};
// The reply carries the queues' memory.
struct CreateQueuePair {
  uint32_t domain;
  uint32_t send_completions;
  uint32_t receive_completions;
  uint32_t send_depth;
  uint32_t receive_depth;
  bool reliable;
  bool unsolicited_receives;
};
struct ModifyQueuePair {
  uint32_t object;
  ibv_qp_state state;
  uint32_t qkey;
  uint8_t rnr_retry;
};
struct DestroyQueuePair {
  uint32_t object;
};
struct Doorbell {};  // has no reply
struct SetPort {
  uint32_t index;
  bool up;
};
struct RaiseEvent {
  uint32_t index;
  ibv_event_type event;
};
struct ReadCounters {};
struct Settle {};
struct ReportMisuse {
  Text text;
};
struct TakeMisuses {};

using Command =
    std::variant<Doorbell, Hello, OpenDevice, QueryPort, CreateDomain, RegisterRegion,
                 DeregisterRegion, CreateHandle, DestroyHandle, CreateCompletionQueue,
                 DestroyCompletionQueue, CreateQueuePair, ModifyQueuePair, DestroyQueuePair,
                 SetPort, RaiseEvent, ReadCounters, Settle, ReportMisuse, TakeMisuses>;

struct Reply {
  int error = 0;
  uint32_t object = 0;
  uint32_t number = 0;
  Settings settings;
  efa_model_counters counters{};
};

// Keys differ, so that one taken for the other does not work.
inline uint32_t remote_key_of(uint32_t local_key) {
  return local_key ^ 0x80000000;
}

Gid gid_of(uint64_t host, uint32_t device);
Text to_text(std::string_view text);

// Calls bind or connect for a path of any length, or for "@NAME" in the abstract namespace.
int attach_socket(int socket, const std::string& name,
                  int (*attach)(int, const sockaddr*, socklen_t));

// Both are false when the other end is gone. A descriptor of -1 is none.
bool send_message(int socket, const void* message, size_t size, int descriptor);
bool receive_message(int socket, void* message, size_t size, int& descriptor);

}  // namespace efa_model
