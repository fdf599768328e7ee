// Weft's own options for fi_setopt and fi_getopt, at the level FI_OPT_ENDPOINT.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>

#include "base/pieces.hpp"

namespace weft {

// A bool, set before fi_enable. The caller confirms its messages end to end and reports each loss
// itself, so the provider prints none on standard error.
inline constexpr int kOptionReportsLosses = static_cast<int>(1U << 31 | 0x5701);

// A uint64_t to get: the bytes that this endpoint's RDMA reads and writes have moved.
inline constexpr int kOptionRdmaBytes = static_cast<int>(1U << 31 | 0x5702);

// Not an option, but a value for ep_attr->protocol. In hints it asks for encryption, whatever
// FI_WEFT_ENCRYPT says. A domain or endpoint that is opened with it encrypts.
inline constexpr uint32_t kProtocolEncrypted = 1U << 31 | 0x5745;

// An fi_addr_t to set: ends the session with that peer. Its operations get error entries, and from
// the call's return neither side touches their buffers. A later operation dials again.
inline constexpr int kOptionDisconnect = static_cast<int>(1U << 31 | 0x5710);

// A GuardedInject to set: fi_inject, but it gives -FI_EAGAIN while the transmit queue has an unread
// error entry. So the message never follows writes whose failure the caller has yet to hear of.
inline constexpr int kOptionGuardedInject = static_cast<int>(1U << 31 | 0x5711);
struct GuardedInject {
  uint64_t destination;
  const void* data;
  size_t size;
};

// A ListWrite to set: fi_writemsg for 1 to kMaxListPieces pieces of host memory, none of them
// empty, into one region. It always has a completion. Such writes may land in any order among
// themselves, and in any order with short messages, except for a GuardedInject.
inline constexpr int kOptionListWrite = static_cast<int>(1U << 31 | 0x5713);
struct ListWrite {
  uint64_t destination;
  const iovec* pieces;
  const uint64_t* addresses;  // of each piece at the target
  size_t count;
  uint64_t key;
  void* context;
};

// Not an option, but a command for fi_control on a domain that has no endpoint yet. Its argument is
// a PortRange, which replaces FI_WEFT_PORT_RANGE.
inline constexpr int kControlPortRange = 0x5712;

}  // namespace weft
