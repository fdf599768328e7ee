#include "memory/segments.hpp"

#include <atomic>
#include <cstdint>

#include "memory/device/copy_stream.hpp"
#include "memory/streaming_copy.hpp"

namespace weft::memory {
namespace {

constexpr size_t kLongestShortPiece = 2 * kKiB;

// A long buffer crosses the network a datagram at a time. memcpy reads each such piece from its end
// first, which hides the stream from the processor's prefetcher, so this fetches ahead instead.
// `streamed` is whichever side is the caller's. A prefetch past its end does no harm.
void copy_piece(std::byte* to, const std::byte* from, size_t size, const std::byte* streamed) {
  constexpr size_t kAhead = 8 * kKiB;
  if (size < kShortCopy || size > kLongestShortPiece) return copy_bytes(to, from, size);
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(streamed) + kAhead;
  const auto copy_line = [&](size_t offset) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + offset));
    std::memcpy(to + offset, from + offset, kCacheLine);
  };
  for (size_t offset = 0; offset + kCacheLine < size; offset += kCacheLine) copy_line(offset);
  copy_line(size - kCacheLine);
}

// For a piece of this size memcpy uses string instructions, which on AMD's processors read another
// core's fresh lines at half the speed of a loop.
void copy_from_link(std::byte* to, const std::byte* from, size_t size) {
  if (size <= 16 * kKiB || size > 64 * kKiB) return copy_piece(to, from, size, to);
  for (size_t offset = 0; offset + kCacheLine < size; offset += kCacheLine) {
    std::memcpy(to + offset, from + offset, kCacheLine);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // or the compiler calls memcpy after all
  }
  std::memcpy(to + size - kCacheLine, from + size - kCacheLine, kCacheLine);
}

bool is_long_and_scattered(Segments segments, Bytes piece) {
  return segments.size() > 1 && piece.size() > kLongestShortPiece;
}

// The bytes from `offset` to the end of their segment. Empty beyond the last.
Bytes rest_of_segment(Segments segments, size_t offset) {
  for (const iovec& segment : segments) {
    if (offset < segment.iov_len)
      return Bytes(static_cast<std::byte*>(segment.iov_base), segment.iov_len).subspan(offset);
    offset -= segment.iov_len;
  }
  return {};
}

// The processor's prefetcher starts anew at each segment, which halves the speed for pages of
// 16 KiB. So this fetches ahead, and on into the next. `to` or `from` is at `offset` in `segments`.
template <bool kStreaming = false>
void copy_scattered(std::byte* to, const std::byte* from, size_t size, Segments segments,
                    size_t offset) {
  constexpr size_t kAhead = 16 * kKiB;
  for (size_t done = 0; done < size;) {
    const Bytes ahead = rest_of_segment(segments, offset + done + kAhead);
    const size_t run = ahead.empty() ? size - done : std::min(size - done, ahead.size());
    const std::byte* fetched = ahead.empty() ? from + done : ahead.data();
    copy_by_lines(to + done, from + done, run, [&](size_t line) {
      __builtin_prefetch(fetched + line);
      if constexpr (kStreaming) {
        stream_line(to + done + line, from + done + line);
      } else {
        std::memcpy(to + done + line, from + done + line, kCacheLine);
      }
    });
    done += run;
  }
}

}  // namespace

void touch_pages(Segments pieces) {
  constexpr size_t kPage = 4 * kKiB;
  constexpr size_t kMostOfPiece = 128 * kKiB;
  for (const iovec& piece : pieces) {
    for (size_t offset = 0; offset < std::min(piece.iov_len, kMostOfPiece); offset += kPage)
      __builtin_prefetch(static_cast<const std::byte*>(piece.iov_base) + offset, 0, 2);
  }
}

void gather_long(Segments from, size_t offset, Bytes to) {
  if (PackedBuffer* packed = PackedBuffer::behind(from)) return packed->pack(offset, to);
  for_each_piece(from, offset, to.size(), [&](Bytes piece, size_t done) {
    if (device::is_tagged(piece.data())) [[unlikely]]
      return device::download(to.subspan(done, piece.size()), piece.data());
    if (is_long_and_scattered(from, piece))
      return copy_scattered(to.data() + done, piece.data(), piece.size(), from, offset + done);
    copy_piece(to.data() + done, piece.data(), piece.size(), piece.data());
  });
}

void gather_streaming(Segments from, size_t offset, Bytes to) {
  for_each_piece(from, offset, to.size(), [&](Bytes piece, size_t done) {
    copy_scattered<true>(to.data() + done, piece.data(), piece.size(), from, offset + done);
  });
  end_streaming();
}

void scatter_streaming(Segments to, size_t offset, ConstBytes from) {
  for_each_piece(to, offset, from.size(), [&](Bytes piece, size_t done) {
    copy_streaming(piece.data(), from.data() + done, piece.size());
  });
}

void scatter_long(Segments to, size_t offset, ConstBytes from) {
  if (PackedBuffer* packed = PackedBuffer::behind(to)) return packed->unpack(offset, from);
  for_each_piece(to, offset, from.size(), [&](Bytes piece, size_t done) {
    if (device::is_tagged(piece.data())) [[unlikely]]
      return device::upload(piece.data(), from.subspan(done, piece.size()));
    if (is_long_and_scattered(to, piece))
      return copy_scattered(piece.data(), from.data() + done, piece.size(), to, offset + done);
    copy_from_link(piece.data(), from.data() + done, piece.size());
  });
}

}  // namespace weft::memory
