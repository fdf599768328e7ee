// What lies in shared memory. See docs/internals/wire-format.md.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "base/bytes.hpp"
#include "link/link.hpp"
#include "memory/device/shared_allocation.hpp"
#include "wire/frame.hpp"

namespace weft::link::shm {

inline constexpr size_t kRingSize = 64 * kKiB;
// A frame longer than the first takes a chunk if one is at hand, and longer than the second it
// must.
inline constexpr size_t kFastestInline = 2 * kKiB + 2 * kCacheLine;
inline constexpr size_t kLongestInline = 4 * kKiB + 2 * kCacheLine;
// A chunk's frame starts here, so that the payload behind a DataFrame starts a cache line.
inline constexpr size_t kChunkOffset = kCacheLine - sizeof(wire::DataFrame);
// A header, and 32 KiB of payload. Between distant cores, half that moves a quarter less.
inline constexpr size_t kChunkSize = sizeof(wire::DataFrame) + 32 * kKiB;
inline constexpr size_t kLongestWhole = 8 * kKiB + kCacheLine;  // a longer payload goes in pieces
inline constexpr size_t kChunkCount = 64;
// Chunks for one channel: enough to keep both sides copying. The limit keeps a stopped peer from
// holding them all.
inline constexpr size_t kMostLoans = 6;
inline constexpr size_t kMostShortLoans = 16;  // for frames that the ring could take too
inline constexpr unsigned kDoorbellBits = 64;

// Some processors fetch cache lines in pairs.
inline constexpr size_t kApart = 2 * kCacheLine;

// Where a frame lies in the writer's chunks: this many cache lines after kChunkOffset.
struct ChunkPlace {
  uint16_t chunk;
  uint16_t line;

  bool holds(size_t size) const {
    return chunk < kChunkCount && line * kCacheLine + size <= kChunkSize;
  }
};

// Starts on a cache line, so that a small frame and the word that announces it travel together.
struct RecordHeader {
  enum class Kind : uint16_t {
    kInline = 1,  // the frame follows
    kChunk,       // a ChunkPlace follows
    kSkip,        // the next record is at the start of the ring
  };

  uint32_t stamp;  // tells this lap's record from whatever lay here before
  uint16_t size;   // of the frame
  Kind kind;
};
static_assert(sizeof(RecordHeader) == 8 && kChunkSize <= UINT16_MAX);

// One direction of a channel: one writer, one reader.
struct Ring {
  alignas(kApart) std::atomic<uint64_t> read_position;

  // Seldom written, so both sides can read these without a cache miss.
  alignas(kApart) std::atomic<uint32_t> reader_parked;  // 0, or 1 + the doorbell bit to ring
  std::atomic<uint32_t> writer_asleep;                  // until there is room

  alignas(kApart) std::atomic<uint32_t> filling_cost;  // what a chunk costs the writer: a CopyCost
  alignas(kApart) std::array<std::byte, kRingSize> records;
};

struct SharedIovec {
  std::atomic<uintptr_t> address;
  std::atomic<size_t> size;
};
static_assert(sizeof(SharedIovec) == sizeof(iovec) &&
              offsetof(SharedIovec, size) == offsetof(iovec, iov_len));

using SharedList = std::array<SharedIovec, kMaxListPieces>;

// One side's control of direct copies to and from its memory. See direct_copy.hpp.
struct CmaGuard {
  alignas(kApart) std::atomic<uint64_t> revocations;

  // Written by the other side: its copies begun plus its copies ended, and the iovecs of the last.
  alignas(kApart) std::atomic<uint64_t> copies;
  SharedList pieces;
};

// The lists that one side exposes. Their pages cost no memory until they are used.
using ExposedLists = std::array<SharedList, 32>;

// A device allocation that one side exports to the other. See device_copy.hpp.
struct ExportSlot {
  std::atomic<uint64_t> key;  // of its remote buffers; 0 while empty or changing
  memory::device::SharedAllocation contents;
};
static_assert(sizeof(ExportSlot) == 104);

// A key's remainder is its slot.
using ExportSlots = std::array<ExportSlot, 128>;

// One piece of a payload on its way through the source's relay buffer. See device_relay.hpp.
struct alignas(kApart) RelayLane {
  enum class State : uint64_t {
    kIdle,  // the sink sets these two
    kRequested,
    kFilled,  // and the source these
    kRefused,
  };
  struct Request {
    wire::RemoteBuffer from;
    uint64_t size;
  };

  std::atomic<State> state;
  Request request;
  uint64_t offset;  // of the filled chunk
  memory::device::SharedAllocation relay;
};
static_assert(offsetof(RelayLane, relay) == 40);

inline constexpr size_t kRelayLanes = 4;
using RelayLanes = std::array<RelayLane, kRelayLanes>;

// How one side's device memory gets to the other.
struct DeviceExports {
  ExportSlots slots;
  RelayLanes lanes;
};

// Shared by the two ends of a channel.
struct ChannelSegment {
  CmaGuard dialler_guard;
  CmaGuard listener_guard;
  Ring from_dialler;
  Ring from_listener;
  DeviceExports dialler_exports;
  DeviceExports listener_exports;
  ExposedLists dialler_lists;
  ExposedLists listener_lists;
};

// Owned by one context, and mapped by all of its local peers.
struct EndpointSegment {
  alignas(kApart) std::atomic<uint64_t> doorbell;  // which groups of rings have woken up
  std::atomic<uint32_t> asleep;                    // the owner also needs a byte on the socket

  // The time, in nanoseconds, at which the owner was last seen to poll. Zero from when it exposes a
  // source buffer until its next poll.
  alignas(kApart) std::atomic<uint64_t> heartbeat;
  // For large frames to any peer, so that memory does not grow with their number.
  alignas(kApart) std::array<std::array<std::byte, kChunkOffset + kChunkSize>, kChunkCount> chunks;

  Bytes frame_at(ChunkPlace place, size_t size) {
    return Bytes(chunks[place.chunk]).subspan(kChunkOffset + place.line * kCacheLine, size);
  }
};

static_assert(std::atomic<uint64_t>::is_always_lock_free);

}  // namespace weft::link::shm
