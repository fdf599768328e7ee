// Memory whose pages a socket sends from, with no copy in the kernel.
//
// The kernel may read such a page at any time until the peer has taken its bytes, and nothing tells
// when a closed socket has let go of it. So a caller's own pages are never spliced. A ring serves
// one stream, whose byte at each offset has a fixed place in it, and is then unmapped.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/pieces.hpp"

namespace weft::link::tcp {

class SpliceRing {
 public:
  static constexpr size_t kSize = 8 * kMiB;
  static constexpr size_t kChunk = 256 * kKiB;  // the pipe's size, which counts against a quota

  // Throws Error, also where a sandbox forbids splicing.
  SpliceRing();
  ~SpliceRing();
  SpliceRing(const SpliceRing&) = delete;
  SpliceRing& operator=(const SpliceRing&) = delete;

  // From the place of that offset to the ring's end.
  Bytes place(uint64_t offset) const { return Bytes(memory_, kSize).subspan(offset % kSize); }

  // As sendmsg, for the stream's bytes from `offset`. The peer must have read those that were kSize
  // earlier. The last of what it takes may be held, and then leaves first in the next call.
  // A piece that lies in its place already is not copied.
  long write(int socket, uint64_t offset, Pieces pieces, bool more);
  bool holds_bytes() const { return held_ != 0; }

 private:
  int flush(int socket, bool more);

  Descriptor pipe_out_;
  Descriptor pipe_in_;
  void* mapping_;
  std::byte* memory_;  // aligned for huge pages
  size_t held_ = 0;    // in the pipe
};

}  // namespace weft::link::tcp
