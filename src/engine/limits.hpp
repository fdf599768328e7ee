// What an endpoint offers, the same on every link.
#pragma once

#include <cstddef>

#include "base/bytes.hpp"

namespace weft::engine {

inline constexpr size_t kMaxMessage = size_t{1} << 47;
inline constexpr size_t kMaxInject = 1 * kKiB;   // small, since an inject that must wait is copied
inline constexpr size_t kMaxSegments = 4;        // of a local buffer or a memory region
inline constexpr size_t kMaxRemoteSegments = 4;  // of the target of an RMA or atomic
inline constexpr size_t kMaxContexts = 64;       // of a scalable endpoint
inline constexpr size_t kMaxErrorText = 256;

// Operations toward one peer that may wait for room on the link. Receives have no such limit.
inline constexpr size_t kTransmitQueue = 16384;

// However low FI_WEFT_UNEXPECTED_LIMIT is, senders are stopped only at this much. It has room for
// the descriptors of 100,000 messages.
inline constexpr size_t kLeastStopLimit = 12 * kMiB;

// Bytes of operand in one atomic operation.
inline constexpr size_t kMaxAtomicBytes = 4 * kKiB;

// A read this short takes its bytes before any later operation from the same peer is applied.
inline constexpr size_t kMaxOrderedRead = 4 * kKiB;

}  // namespace weft::engine
