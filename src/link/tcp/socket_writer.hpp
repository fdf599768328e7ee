// Hands a stream's bytes to its socket: by the kernel's copy, or by splicing where that is cheaper.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/pieces.hpp"
#include "link/tcp/splice_ring.hpp"
#include "link/tcp/write_method.hpp"
#include "wire/packet.hpp"

namespace weft::link::tcp {

class SocketWriter {
 public:
  // The writers of a link share `ring_taken`, so that its memory does not grow with its peers.
  // With `makes_bytes`, the caller asks for next_place.
  explicit SocketWriter(bool& ring_taken, bool makes_bytes = false)
      : ring_taken_(ring_taken),
        chooser_(makes_bytes ? WriteMethod::kSpliceInPlace : WriteMethod::kSplice) {}
  ~SocketWriter() { drop_ring(); }

  // As sendmsg, but it may hold the last of the bytes that it takes. They leave first in a later
  // call, which may have no pieces. After an error other than EAGAIN or EINTR, every call fails.
  long write(int socket, Pieces pieces, bool more);
  bool holds_bytes() const { return ring_ && ring_->holds_bytes(); }

  // Where the next bytes are best made, so that they need no copy. Empty if anywhere will do.
  Bytes next_place();

  // Making bytes there may take longer than elsewhere, so it counts as part of writing them.
  void on_made(Duration took) { chooser_.on_written(0, took, written_); }

  void on_received(size_t size, Time now);
  bool wants_reports() const { return chooser_.wants_reports(written_); }

  // Whether a further part had better wait for a report, which is then sure to come.
  bool is_far_ahead(int socket);
  bool waits() const { return waits_; }

  // False if the peer cannot have read that much.
  bool on_report(const wire::StreamReport& report);

  void drop_ring();

 private:
  bool may_splice(size_t size);

  bool& ring_taken_;
  std::unique_ptr<SpliceRing> ring_;
  WriteMethodChooser chooser_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;            // by the peer
  Time crossed_since_ = kNever;  // the first bytes that came while a part waited for a report
  uint64_t waits_from_ = 0;      // no part waits before this offset
  bool waits_ = false;
  int error_ = 0;  // that has broken the stream
};

}  // namespace weft::link::tcp
