// The two ends of a Ring. Positions count bytes from the beginning and never wrap.
//
// The reader polls the header of the next record, not a shared counter, so a small frame costs one
// cache miss. The writer reads the reader's position only when the ring seems full.
#pragma once

#include <algorithm>
#include <bit>

#include "link/shm/layout.hpp"

namespace weft::link::shm {

constexpr uint32_t stamp_at(uint64_t position) {
  return static_cast<uint32_t>(position / kCacheLine) | uint32_t{1} << 31;
}

constexpr size_t record_size(size_t body) {
  return (sizeof(RecordHeader) + body + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Far enough ahead that the reader is not polling the line, and that a miss is over in time.
inline constexpr size_t kLookAhead = 12 * kCacheLine;

// A processor fetches the rest of a longer record by itself.
inline constexpr size_t kMostPrefetched = 8 * kCacheLine;

inline void prefetch_for_writing(const std::byte* line) {
#ifdef __x86_64__
  // The compiler would not use this instruction, though every x86-64 processor accepts it.
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

class RingEnd {
 public:
  RingEnd() = default;
  explicit RingEnd(Ring& ring, uint64_t position = 0) : ring_(&ring), position_(position) {}

  Ring& ring() const { return *ring_; }
  uint64_t position() const { return position_; }

 protected:
  std::byte* record_at(uint64_t position) const { return &ring_->records[position % kRingSize]; }
  std::atomic_ref<uint64_t> header_at(uint64_t position) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(record_at(position)));
  }
  size_t until_end() const { return kRingSize - position_ % kRingSize; }

  Ring* ring_ = nullptr;
  uint64_t position_ = 0;
};

class RingWriter : public RingEnd {
 public:
  using RingEnd::RingEnd;

  Bytes reserve(size_t least, size_t most) {
    if (record_size(most) > std::min(free_bytes(), until_end())) [[unlikely]] {
      return reserve_when_tight(least, most);
    }
    return {record_at(position_) + sizeof(RecordHeader), most};
  }

  void publish(RecordHeader::Kind kind, size_t frame_size, size_t body_size) {
    advance({stamp_at(position_), static_cast<uint16_t>(frame_size), kind}, record_size(body_size));
  }

  // How far the reader had come at the last refresh.
  uint64_t read_position() const { return read_position_; }

  void refresh() {
    const uint64_t seen = ring_->read_position.load();
    read_position_ = std::clamp(seen, read_position_, position_);
  }

 private:
  size_t free_bytes() const { return kRingSize - (position_ - read_position_); }

  void advance(const RecordHeader& header, size_t size) {
    // An old payload where the reader will look next could pass for a header. The check can miss
    // the cache, so it is skipped after a lap of nothing but one-line records.
    if (size > kCacheLine) payload_until_ = position_ + size + kRingSize;
    const uint64_t next = position_ + size;
    if (next < payload_until_ &&
        static_cast<uint32_t>(header_at(next).load(std::memory_order_relaxed)) == stamp_at(next)) {
      header_at(next).store(0, std::memory_order_relaxed);
    }
    header_at(position_).store(std::bit_cast<uint64_t>(header), std::memory_order_release);
    position_ = next;
    prefetch_for_writing(record_at(next + kLookAhead));
    if (size == kCacheLine) return;
    for (size_t line = kCacheLine; line < std::min(size, kMostPrefetched); line += kCacheLine)
      prefetch_for_writing(record_at(next + kLookAhead - line));
  }

  [[gnu::noinline]] Bytes reserve_when_tight(size_t least, size_t most) {
    if (free_bytes() < until_end() + record_size(most)) refresh();
    if (until_end() < record_size(least)) {
      if (free_bytes() < until_end() + record_size(least)) return {};
      advance({stamp_at(position_), 0, RecordHeader::Kind::kSkip}, until_end());
    }
    const size_t room = std::min(free_bytes(), until_end());
    if (room < record_size(least)) return {};
    return {record_at(position_) + sizeof(RecordHeader),
            std::min(most, room - sizeof(RecordHeader))};
  }

  uint64_t read_position_ = 0;
  uint64_t payload_until_ = 0;
};

class RingReader : public RingEnd {
 public:
  using RingEnd::RingEnd;

  // Whatever lies where the next record will. An optional would be passed through memory, slowly.
  RecordHeader peek() const { return std::bit_cast<RecordHeader>(header_at(position_).load()); }
  bool is_next(RecordHeader header) const { return header.stamp == stamp_at(position_); }
  bool readable() const { return is_next(peek()); }

  // All that follows the header, up to the end of the ring.
  ConstBytes body() const {
    return {record_at(position_) + sizeof(RecordHeader), until_end() - sizeof(RecordHeader)};
  }

  void pass(size_t body_size) { position_ += record_size(body_size); }

  // Starts to fetch the lines up to `ahead` bytes on, unless that is done.
  void prefetch(size_t ahead) {
    prefetched_ = std::max(prefetched_, position_ + kCacheLine);
    for (; prefetched_ < position_ + ahead; prefetched_ += kCacheLine)
      __builtin_prefetch(record_at(prefetched_));
  }

  // Lets the writer reuse what was passed.
  void release() { ring_->read_position.store(position_, std::memory_order_release); }

 private:
  uint64_t prefetched_ = 0;
};

}  // namespace weft::link::shm
