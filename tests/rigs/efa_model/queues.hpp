// The queues that a process shares with the device. Each has one writer and one reader, so a
// process that is stopped or killed holds up nobody.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace efa_model {

inline constexpr uint32_t kMaxSendDepth = 4096;
inline constexpr uint32_t kMaxReceiveDescriptors = 32768;
inline constexpr uint32_t kMaxCompletions = 1 << 20;
inline constexpr uint32_t kMaxSendPieces = 2;
inline constexpr uint32_t kMaxReceivePieces = 3;
inline constexpr uint32_t kMaxInline = 32;
inline constexpr uint32_t kMaxWideInline = 80;
inline constexpr uint32_t kMaxRdmaSize = 1 << 30;
inline constexpr uint32_t kDatagramPrefix = 40;
inline constexpr uint16_t kUnknownHandle = 0xffff;
inline constexpr uint8_t kRetryForEver = 7;

using Gid = std::array<uint8_t, 16>;

// The device's own numbers, which a completion shows as its vendor error.
enum class Status : uint8_t {
  kOk = 0,
  kFlushed = 1,
  kInternalError = 2,
  kUnsupported = 3,
  kBadHandle = 4,
  kBadLocalKey = 5,
  kTooLong = 6,
  kBadRemoteKey = 7,
  kAborted = 8,
  kNoSuchQueuePair = 9,
  kReceiverNotReady = 10,
  kReceiveTooShort = 11,
  kBadResponse = 12,
  kPeerFellSilent = 13,
  kUnknownPeer = 14,
  kPeerUnreachable = 15,
  kFeatureMismatch = 18,
};

enum class Operation : uint8_t { kSend, kRead, kWrite };

struct SendWork {
  uint64_t id;
  Operation operation;
  bool has_immediate;
  bool is_inline;
  bool takes_port_down;
  Status injected;
  uint8_t piece_count;
  uint16_t handle;
  uint32_t immediate;
  uint32_t queue_pair;
  uint32_t qkey;
  uint32_t remote_key;
  uint64_t remote_address;
  uint64_t length;
  std::array<ibv_sge, kMaxSendPieces> pieces;
  std::array<std::byte, kMaxWideInline> inline_data;
};

struct ReceiveWork {
  uint64_t id;
  Status injected;
  uint8_t piece_count;
  std::array<ibv_sge, kMaxReceivePieces> pieces;
};

struct Completion {
  uint64_t id;
  uint32_t owner;  // the queue pair's object number, which unlike its own number is never reused
  Status status;
  Operation operation;
  bool is_receive;
  bool has_immediate;
  bool unsolicited;
  uint16_t source_handle;
  uint32_t source_queue_pair;
  uint32_t immediate;
  uint32_t length;
  Gid source_gid;
};

// The head of a queue pair's memory. The sends follow it, and then the receives.
struct WorkQueues {
  uint32_t send_depth;
  uint32_t receive_depth;
  std::atomic<uint64_t> sends_posted;
  std::atomic<uint64_t> receives_posted;
  std::atomic<bool> doorbell_pending;
  std::atomic<bool> receive_awaited;  // only then does a new receive need the doorbell

  static size_t size(uint32_t sends, uint32_t receives) {
    return sizeof(WorkQueues) + sends * sizeof(SendWork) + receives * sizeof(ReceiveWork);
  }
  SendWork& send(uint64_t index) { return sends()[index % send_depth]; }
  ReceiveWork& receive(uint64_t index) {
    return reinterpret_cast<ReceiveWork*>(sends() + send_depth)[index % receive_depth];
  }

 private:
  SendWork* sends() { return reinterpret_cast<SendWork*>(this + 1); }
};

// The head of a completion queue's memory. The entries follow it.
struct CompletionRing {
  uint32_t depth;
  std::atomic<uint64_t> produced;
  std::atomic<uint64_t> consumed;
  std::atomic<uint32_t> events;
  std::atomic<bool> armed;

  static size_t size(uint32_t entries) {
    return sizeof(CompletionRing) + entries * sizeof(Completion);
  }
  Completion& entry(uint64_t index) {
    return reinterpret_cast<Completion*>(this + 1)[index % depth];
  }
};

}  // namespace efa_model
