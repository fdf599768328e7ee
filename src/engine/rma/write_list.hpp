// The pieces of a list write, which may have more than libfabric's calls take, all in
// host memory. List writes may land in any order among themselves, so they can be pipelined.
#pragma once

#include <array>

#include "base/pieces.hpp"
#include "memory/segments.hpp"
#include "wire/frame.hpp"

namespace weft::engine {

// AccessFrame::form of such a write.
inline constexpr uint8_t kListForm = 1;

inline bool is_list_write(const wire::AccessFrame& head) {
  return head.header.opcode == wire::Opcode::kWrite && head.form == kListForm;
}

class WriteList final : public memory::PackedBuffer {
 public:
  explicit WriteList(uint64_t key) : key_(key) {}

  void add(const iovec& piece, uint64_t remote_address) {
    ranges_[pieces().size()] = {remote_address, piece.iov_len};
    pieces_.add(piece);
    set_size(pieces_.size());
  }

  size_t size() const { return pieces_.size(); }
  memory::Segments pieces() const { return pieces_.segments(); }
  wire::RemoteRange first_range() const { return {ranges_[0].address, ranges_[0].size, key_}; }
  std::span<const wire::ListedRange> later_ranges() const {
    return std::span(ranges_).subspan(1, pieces().size() - 1);
  }

  void pack(size_t offset, Bytes to) override { memory::gather(pieces(), offset, to); }
  void pack_streaming(size_t offset, Bytes to) override {
    memory::gather_streaming(pieces(), offset, to);
  }
  void unpack(size_t offset, ConstBytes from) override { memory::scatter(pieces(), offset, from); }

 private:
  memory::SegmentList<kMaxListPieces> pieces_;
  std::array<wire::ListedRange, kMaxListPieces> ranges_;
  uint64_t key_;
};

}  // namespace weft::engine
