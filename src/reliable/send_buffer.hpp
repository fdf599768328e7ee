// Where frames are written, once: they are sent and retransmitted from there.
//
// Frames fill a datagram, and datagrams a batch. A batch lies in one block, with consecutive
// sequences and all its datagrams but the last of one length, as segmentation offload wants them.
// At most one batch is open. Sealed ones stay until every sequence up to their last is
// acknowledged. A buffer with no batch holds no block.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/bytes.hpp"
#include "base/ring_queue.hpp"
#include "reliable/block_pool.hpp"
#include "reliable/sequence_set.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

// Consecutive datagrams of one batch. Their headers are written when they are sent.
struct DatagramSpan {
  uint64_t sequence;
  std::byte* data;
  uint32_t size;
  uint16_t count;
  uint16_t stride;

  Run run() const { return {sequence, sequence + count}; }

  // Up to `most` datagrams, from the one at `index`.
  DatagramSpan slice(size_t index, size_t most) const {
    const size_t offset = index * stride;
    const size_t taken = std::min<size_t>(most, count - index);
    return {sequence + index, data + offset,
            static_cast<uint32_t>(std::min<size_t>(taken * stride, size - offset)),
            static_cast<uint16_t>(taken), stride};
  }
};

class SendBuffer {
 public:
  // What a datagram with one frame needs beyond that frame.
  static constexpr size_t kOverhead = sizeof(wire::DataHeader) + sizeof(wire::FrameLength);

  SendBuffer(BlockPool& pool, uint64_t first_sequence) : pool_(pool), next_(first_sequence) {}
  SendBuffer(const SendBuffer&) = delete;
  SendBuffer& operator=(const SendBuffer&) = delete;
  ~SendBuffer();

  uint64_t next_sequence() const { return next_; }

  bool is_open() const { return start_ != nullptr; }
  bool has_frames() const { return is_open() && cursor_ != start_ + sizeof(wire::DataHeader); }
  size_t open_bytes() const { return static_cast<size_t>(cursor_ - start_); }
  bool empty() const { return sealed_.empty() && !has_frames(); }

  // For up to `count` datagrams, each at most `stride` long.
  void open(size_t stride, size_t count);

  // Room in the open batch. Empty if there is none, or it has too little left.
  Bytes reserve(size_t least, size_t most) {
    if (room() < least + sizeof(wire::FrameLength) && !next_datagram(least, most)) return {};
    return {cursor_ + sizeof(wire::FrameLength),
            std::min(most, room() - sizeof(wire::FrameLength))};
  }

  void commit(size_t size) {
    if (size != 0) cursor_ = store(cursor_, static_cast<wire::FrameLength>(size)) + size;
  }

  // Closes the open batch. The count is zero if it had no frame.
  DatagramSpan seal();

  // The start of `run`, as far as one batch has it. It must be sealed and not released.
  DatagramSpan find(Run run) const;

  // Visits the frames of the open batch, and of the sealed datagrams that are not in
  // `acknowledged`.
  void for_each_frame(const SequenceSet& acknowledged,
                      const std::function<void(ConstBytes)>& visit) const;

  void release_below(uint64_t sequence);

  void trim();

 private:
  struct Batch {
    DatagramSpan datagrams;
    Block* block;
  };

  size_t room() const { return static_cast<size_t>(limit_ - cursor_); }
  bool next_datagram(size_t least, size_t most);
  void release_idle_block();

  // The open batch, or nulls. Frames go at the cursor, and the open datagram ends at the limit.
  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
  std::byte* start_ = nullptr;
  uint16_t stride_ = 0;
  uint16_t count_ = 0;
  uint16_t max_count_ = 0;
  bool shortened_ = false;  // the stride is less than open was given

  BlockPool& pool_;
  Block* block_ = nullptr;  // where the next batch goes, after `used_` bytes
  size_t used_ = 0;
  uint64_t next_;
  RingQueue<Batch> sealed_;
};

}  // namespace weft::reliable
