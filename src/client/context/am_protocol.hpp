// The protocol of active messages.
//
// The messages from one context to one peer are a stream, with a random id and numbered frames. The
// first frame holds the sender's address, so a receiver can answer anyone, and the id of the
// transport that it is meant for, so a successor at the same port refuses it. The receiver confirms
// how many frames it has handled: that completes messages, and lets the sender go on, since at most
// kFrameWindow frames may be unconfirmed. The sender keeps each message until then.
#pragma once

#include <bit>
#include <cstdint>

#include "base/bytes.hpp"

namespace weft::client {

inline constexpr uint32_t kFrameWindow = 256;
inline constexpr uint32_t kConfirmEvery = kFrameWindow / 4;

enum class FrameKind : uint8_t {
  // Numbered, from the sender.
  kHello = 0,  // payload: the receiver's 64-bit transport id, then the sender's address
  kWhole = 1,  // payload: a message
  kBegin = 2,  // payload: the 64-bit size of a message that follows in parts
  kPart = 3,

  // Also from the sender. `sequence` is the count of the frames sent.
  kAsk = 4,    // confirm once you are there
  kProbe = 5,  // the same, after a silence. Payload: as in kHello
  kClose = 6,  // there will be no more

  // From the receiver. `sequence` is the count of the frames handled.
  kConfirm = 7,
  kNoHandler = 8,  // and the message that ends there had none
  kNoMemory = 9,   // and the message that ends there did not fit
  kRestart = 10,   // and the stream has been dropped: send the rest in a new stream
  kBroken = 11,    // and the next one has gone missing
  kThrew = 12,     // and the handler of the message that ends there threw
  kReplaced = 13,  // and the stream is meant for another transport

  kPing = 14,  // from the receiver, only for the provider to find out whether the sender lives
};

struct FrameHeader {
  uint64_t stream = 0;
  uint32_t sequence = 0;
  uint16_t handler = 0;
  FrameKind kind = FrameKind::kHello;
  uint8_t confirm_at_once = 0;
};
static_assert(sizeof(FrameHeader) == 16 && std::endian::native == std::endian::little);

// Two whole words. Storing the fields one by one would stall the load that next copies them.
inline std::byte* write_header(std::byte* to, const FrameHeader& header) {
  return store(store(to, header.stream), header.sequence | uint64_t{header.handler} << 32 |
                                             uint64_t{static_cast<uint8_t>(header.kind)} << 48 |
                                             uint64_t{header.confirm_at_once} << 56);
}

}  // namespace weft::client
