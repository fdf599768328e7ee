// Buffers made of several pieces. Every copy to or from a caller's memory goes through here.
//
// A tagged pointer names device memory. Such a copy is synchronous too, and can throw Error.
// Staging is quicker for many copies in a row.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <memory>
#include <span>

#include "base/bytes.hpp"
#include "memory/device/tagged_pointer.hpp"

namespace weft::memory {

using Segments = std::span<const iovec>;

// A buffer whose layout only its owner knows, such as an MPI datatype's. A message's bytes are
// packed straight into frames and unpacked from them: mostly in order, and on any thread.
class PackedBuffer {
 public:
  PackedBuffer(const PackedBuffer&) = delete;
  PackedBuffer& operator=(const PackedBuffer&) = delete;

  // What stands for the buffer in a send or a receive. Only gather and scatter can reach its bytes.
  Segments segments() const { return segments_; }

  // Null for ordinary segments.
  static PackedBuffer* behind(Segments segments) {
    const bool marked = segments.size() == 2 && segments[0].iov_base == &marker;
    return marked ? static_cast<PackedBuffer*>(segments[1].iov_base) : nullptr;
  }

  virtual void pack(size_t offset, Bytes to) = 0;
  virtual void pack_streaming(size_t offset, Bytes to) { pack(offset, to); }  // see copy_streaming
  virtual void unpack(size_t offset, ConstBytes from) = 0;

 protected:
  PackedBuffer() = default;
  ~PackedBuffer() = default;
  void set_size(size_t size) { segments_[1].iov_len = size; }

 private:
  static inline std::byte marker;  // no caller has this address

  std::array<iovec, 2> segments_{{{&marker, 0}, {this, 0}}};
};

// Calls `copy(piece, done)` for each piece of the `size` bytes at `offset`.
template <class Copy>
void for_each_piece(Segments segments, size_t offset, size_t size, Copy copy) {
  size_t done = 0;
  for (const iovec& segment : segments) {
    if (done == size) break;
    if (offset >= segment.iov_len) {
      offset -= segment.iov_len;
      continue;
    }
    const size_t length = std::min(segment.iov_len - offset, size - done);
    copy(Bytes(static_cast<std::byte*>(segment.iov_base) + offset, length), done);
    done += length;
    offset = 0;
  }
  assert(done == size);
}

inline bool on_device(Segments segments) {
  for (const iovec& segment : segments) {
    if (device::is_tagged(segment.iov_base)) return true;
  }
  return false;
}

// A copy would take the TLB misses of scattered pages one after another. Here they overlap.
void touch_pages(Segments pieces);

// Below this, a copy to or from a buffer of one segment is done in line.
inline constexpr size_t kShortCopy = 8 * kCacheLine;

// A few words go one by one, as they were most likely stored: a wider load could not be forwarded.
inline void copy_short(std::byte* to, const std::byte* from, size_t size) {
  if (size <= 16 || size > 32) return copy_bytes(to, from, size);
  const auto copy_word = [&](size_t offset) { store(to + offset, load<uint64_t>(from + offset)); };
  copy_word(0);
  copy_word(8);
  copy_word(size - 16);
  copy_word(size - 8);
}

[[gnu::noinline]] void gather_long(Segments from, size_t offset, Bytes to);
void scatter_long(Segments to, size_t offset, ConstBytes from);

// Fills `to` with the bytes of `from` that start at `offset`. They must exist.
inline void gather(Segments from, size_t offset, Bytes to) {
  if (from.size() != 1 || to.size() >= kShortCopy || device::is_tagged(from[0].iov_base)) {
    return gather_long(from, offset, to);
  }
  copy_short(to.data(), static_cast<const std::byte*>(from[0].iov_base) + offset, to.size());
}

// With non-temporal stores, for host memory.
void gather_streaming(Segments from, size_t offset, Bytes to);
void scatter_streaming(Segments to, size_t offset, ConstBytes from);

// Puts `from` at `offset` in `to`. It must fit.
inline void scatter(Segments to, size_t offset, ConstBytes from) {
  if (to.size() != 1 || from.size() >= kShortCopy || device::is_tagged(to[0].iov_base)) {
    return scatter_long(to, offset, from);
  }
  copy_short(static_cast<std::byte*>(to[0].iov_base) + offset, from.data(), from.size());
}

template <size_t Capacity>
class SegmentList {
 public:
  SegmentList() {}  // NOLINT(modernize-use-equals-default): that would zero the unused pieces
  explicit SegmentList(Segments segments) {
    if (segments.size() == 1) [[likely]] {
      pieces_[0] = {segments[0].iov_base, segments[0].iov_len};
      count_ = 1;
      size_ = segments[0].iov_len;
      return;
    }
    for (const iovec& segment : segments) add(segment);
  }

  void add(const iovec& segment) {
    assert(count_ < Capacity);
    pieces_[count_++] = segment;
    size_ += segment.iov_len;
  }

  size_t size() const { return size_; }
  Segments segments() const { return {pieces_.data(), count_}; }

 private:
  size_t count_ = 0;
  size_t size_ = 0;
  std::array<iovec, Capacity> pieces_;
};

// An owned buffer, which allocates only above 64 bytes.
class ScratchBuffer {
 public:
  ScratchBuffer() {}  // NOLINT(modernize-use-equals-default): that would zero the inline bytes
  ScratchBuffer(const ScratchBuffer&) = delete;
  ScratchBuffer& operator=(const ScratchBuffer&) = delete;

  // The contents are undefined afterwards.
  Bytes resize(size_t size) {
    if (size > inline_.size()) heap_ = std::make_unique_for_overwrite<std::byte[]>(size);
    whole_ = {size > inline_.size() ? heap_.get() : inline_.data(), size};
    return bytes();
  }

  Bytes bytes() const { return {static_cast<std::byte*>(whole_.iov_base), whole_.iov_len}; }
  Segments segments() const { return {&whole_, 1}; }

 private:
  iovec whole_{};
  std::unique_ptr<std::byte[]> heap_;
  std::array<std::byte, 64> inline_;
};

}  // namespace weft::memory
