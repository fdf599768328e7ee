// The protocol of active messages (AM). The messages from one context to one peer are a stream,
// with a random id and numbered frames. The provider is reliable and ordered, so nothing is
// retransmitted on a timer. The stream adds what the library promises and libfabric lacks:
//  - A message completes once its handler has run, and fails with it. So the receiver confirms.
//  - A slow receiver holds its sender back: at most kFrameWindow frames are unconfirmed.
//  - Handlers run in order, though receives may complete in another. The numbers restore it.
//  - An inject has no completion, and a provider other than Weft may lose one with its
//    connection. A probe finds the gap.
//  - A receiver may drop a stream, as in remove_peer. The sender then repeats what is unconfirmed.
//  - The first frame has the sender's address, so a receiver can answer anyone, and the id of the
//    transport that it is meant for, so a successor at the same port refuses it.
#pragma once

#include <bit>
#include <cstdint>

#include "base/bytes.hpp"

namespace weft::client {

inline constexpr uint32_t kFrameWindow = 256;
inline constexpr uint32_t kConfirmEvery = kFrameWindow / 4;

enum class AmOpcode : uint8_t {
  // Numbered, from the sender.
  kHello = 0,  // payload: the receiver's 64-bit transport id, then the sender's address
  kWhole = 1,  // payload: a message
  kBegin = 2,  // payload: the 64-bit size of a message that follows in parts
  kPart = 3,

  // Also from the sender. `sequence` is the count of the frames sent.
  kAsk = 4,    // confirm on reaching `sequence`
  kProbe = 5,  // the same, after a silence. Payload: as in kHello
  kClose = 6,  // the stream ends

  // From the receiver. `sequence` is the count of the frames handled.
  kConfirm = 7,
  kNoHandler = 8,  // the last message had no handler
  kNoMemory = 9,   // the last message did not fit in memory
  kRestart = 10,   // the stream was dropped: send the rest in a new one
  kBroken = 11,    // the next frame is lost
  kThrew = 12,     // the last message's handler threw
  kReplaced = 13,  // the stream is meant for another transport

  kPing = 14,  // from the receiver, only for the provider to find out whether the sender lives
};

struct AmHeader {
  uint64_t stream = 0;
  uint32_t sequence = 0;
  uint16_t handler = 0;
  AmOpcode kind = AmOpcode::kHello;
  uint8_t confirm_at_once = 0;
};
static_assert(sizeof(AmHeader) == 16 && std::endian::native == std::endian::little);

// Two whole words. Storing the fields one by one would stall the load that next copies them.
inline std::byte* write_header(std::byte* to, const AmHeader& header) {
  return store(store(to, header.stream), header.sequence | uint64_t{header.handler} << 32 |
                                             uint64_t{static_cast<uint8_t>(header.kind)} << 48 |
                                             uint64_t{header.confirm_at_once} << 56);
}

}  // namespace weft::client
