// The frames that two engines exchange, whatever link carries them. See
// docs/internals/wire-format.md.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "base/bytes.hpp"
#include "wire/remote_buffer.hpp"

namespace weft::wire {

// A peer broke the protocol. Its connection ends; nothing else is disturbed.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Opcode : uint8_t {
  // Ordered: applied in the order sent.
  kMessage = 1,  // MessageFrame, then the whole payload
  kBegin,        // EnvelopeFrame, then the start of the payload
  kRts,          // EnvelopeFrame and a RemoteBuffer; the payload waits for a kCts
  kWrite,        // AccessFrame, its ranges, then payload, or a RemoteBuffer if kRendezvous
  kRead,         // AccessFrame and its ranges
  kAtomic,       // AccessFrame, its ranges, then the start of the operands
  kAfterWrites,  // as kMessage, but kept until the writes before it have landed
  kMore,         // DataFrame: more payload of the last kBegin, kWrite or kAtomic
  kThrottle,     // ControlFrame: `value` is a Throttle
  kClosing,      // ControlFrame: the sender is closing; value 1 if its last payload is cut off
  kNotice,       // FrameHeader, then a step in making an FI_EP_MSG connection
  kLost,         // ControlFrame: the sender gave up messages before this session began

  // Unordered: applied as they arrive.
  kCts = 64,    // ControlFrame: send RTS `token` up to byte `value`, to `reply_token`
  kData,        // DataFrame: payload for a CTS, a read or a fetch
  kWriteDone,   // ControlFrame: `value` more bytes for `token` were written directly
  kReadRts,     // ControlFrame: an RTS, `reply_token`, for the result of read `token`
  kReply,       // ControlFrame: operation `token` has ended with ReplyStatus `value`
  kGrant,       // GrantFrame
  kRegionGone,  // ControlFrame: the grants of the region with key `value` have ended
  kHeld,  // ControlFrame: frames `token` up to `reply_token` have come; ordered ones if `value`
};

constexpr bool is_ordered(Opcode opcode) {
  return opcode < Opcode::kCts;
}

// FrameHeader::flags
inline constexpr uint8_t kTagged = 1 << 0;
inline constexpr uint8_t kHasData = 1 << 1;     // the CQ data field is valid
inline constexpr uint8_t kWantsReply = 1 << 2;  // once the whole payload has arrived
inline constexpr uint8_t kCopied = 1 << 3;      // an RTS or kAfterWrites that outlives kClosing
inline constexpr uint8_t kRendezvous = 1 << 4;  // a write whose payload waits for a kCts
inline constexpr uint8_t kEager = kRendezvous;  // an RTS that does not wait for a receive
inline constexpr uint8_t kWithdrawn = 1 << 5;   // an RTS whose payload will never come
inline constexpr uint8_t kAfterMatch = 1 << 6;  // a kBegin's reply also waits for a receive
inline constexpr uint8_t kWantsGrant = 1 << 7;  // a read or write that could have been one-sided
inline constexpr uint8_t kMayBuffer = kWantsGrant;  // an RTS that may be pulled before its receive

// What a receiver that is short of memory lets a sender send.
enum class Throttle : uint8_t { kAnything, kRtsOnly, kNoMessages };

enum class ReplyStatus : uint8_t {
  kDone = 0,
  kUnknownKey,
  kOutOfRange,
  kNoRight,
  kRevoked,     // the region was closed while the operation ran
  kClosing,     // the endpoint is closing
  kNotEnabled,  // too much CQ data already waits for the receive context
};

// Names an unfinished operation to the side that chose it. Never 0.
using Token = uint32_t;

struct FrameHeader {
  Opcode opcode;
  uint8_t flags;
  uint16_t extra;   // in a DataFrame, the top of the offset
  uint32_t number;  // in its session, among the ordered frames or among the unordered ones
};

struct MessageFrame {
  FrameHeader header;
  uint64_t tag;
  uint64_t data;
};

struct EnvelopeFrame {
  FrameHeader header;
  uint64_t tag;
  uint64_t data;
  uint64_t size;
  Token token;
  uint32_t reserved;
};

struct DataFrame {
  FrameHeader header;
  Token token;  // 0 in kMore
  uint32_t low_offset;

  static DataFrame make(FrameHeader header, Token token, uint64_t offset) {
    header.extra = static_cast<uint16_t>(offset >> 32);
    return {header, token, static_cast<uint32_t>(offset)};
  }
  uint64_t offset() const { return uint64_t{header.extra} << 32 | low_offset; }
};

struct ControlFrame {
  FrameHeader header;
  Token token;
  Token reply_token;
  uint64_t value;
  RemoteBuffer remote_buffer;
};

struct AccessFrame {
  FrameHeader header;
  uint64_t data;
  Token token;
  uint8_t range_count;
  uint8_t form;  // of an atomic: its memory::AtomicForm, then fi_datatype and fi_op
  uint8_t datatype;
  uint8_t operation;
};

struct RemoteRange {
  uint64_t address;
  uint64_t size;
  uint64_t key;
};

// A list write's ranges after its first, whose key they share.
struct ListedRange {
  uint64_t address;
  uint64_t size;
};

// Lets the peer read, or else write, a range of a region by direct copies.
struct GrantFrame {
  FrameHeader header;
  RemoteRange range;
  uint64_t for_writes;
  RemoteBuffer remote_buffer;
};

static_assert(sizeof(GrantFrame) == 56);
static_assert(sizeof(FrameHeader) == 8 && sizeof(MessageFrame) == 24);
static_assert(sizeof(EnvelopeFrame) == 40 && sizeof(DataFrame) == 16);
static_assert(sizeof(ControlFrame) == 40 && sizeof(AccessFrame) == 24 && sizeof(RemoteRange) == 24);

// Whether the frame is part of a message that completes at its sender with no answer.
constexpr bool is_unconfirmed_message(const FrameHeader& header) {
  return header.opcode == Opcode::kMessage || header.opcode == Opcode::kAfterWrites ||
         ((header.opcode == Opcode::kBegin || header.opcode == Opcode::kMore) &&
          (header.flags & kWantsReply) == 0);
}

// Whether the frame is part of a message, a write or an atomic operation.
constexpr bool carries_data(const FrameHeader& header) {
  return header.opcode <= Opcode::kMore && header.opcode != Opcode::kRead;
}

constexpr bool ends_in_remote_buffer(const FrameHeader& header) {
  return header.opcode == Opcode::kRts || header.opcode == Opcode::kCts ||
         header.opcode == Opcode::kReadRts || header.opcode == Opcode::kGrant ||
         (header.opcode == Opcode::kWrite && (header.flags & kRendezvous) != 0);
}

// A remote buffer ends with its channel. Without one, the payload travels as frames.
inline void drop_remote_buffer(Bytes frame) {
  if (frame.size() >= sizeof(FrameHeader) + sizeof(RemoteBuffer) &&
      ends_in_remote_buffer(load<FrameHeader>(frame.data()))) {
    store(&frame[frame.size() - sizeof(RemoteBuffer)], RemoteBuffer{});
  }
}

// The longest payload that may follow a kBegin.
inline constexpr size_t kMaxEagerPayload = 1 * kMiB;

[[noreturn, gnu::noinline]] inline void violation(const char* what) {
  throw Violation(what);
}

// Copies a header off the front of `bytes`. Only the copy is trusted: shared memory can change.
template <class T>
T take(ConstBytes& bytes) {
  if (bytes.size() < sizeof(T)) violation("a frame shorter than its header");
  const T value = load<T>(bytes.data());
  bytes = bytes.subspan(sizeof(T));
  return value;
}

}  // namespace weft::wire
