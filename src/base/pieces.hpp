// A list of pieces of host memory that move as one payload.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>

namespace weft {

using Pieces = std::span<const iovec>;
inline constexpr size_t kMaxListPieces = 48;

inline size_t size_of(Pieces pieces) {
  size_t size = 0;
  for (const iovec& piece : pieces) size += piece.iov_len;
  return size;
}

}  // namespace weft
