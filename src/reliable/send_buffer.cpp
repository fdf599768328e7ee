#include "reliable/send_buffer.hpp"

#include <cassert>
#include <cstring>

namespace weft::reliable {
namespace {

constexpr size_t kHeader = sizeof(wire::DataHeader);

}  // namespace

void SendBuffer::open(size_t stride, size_t count) {
  assert(!is_open());
  if (block_ == nullptr || used_ + stride * count > Block::kSize) {
    Block* fresh = pool_.take();
    if (block_ != nullptr) pool_.release(block_);
    block_ = fresh;
    used_ = 0;
  }
  start_ = block_->bytes.data() + used_;
  cursor_ = start_ + kHeader;
  limit_ = start_ + stride;
  stride_ = static_cast<uint16_t>(stride);
  count_ = 1;
  max_count_ = static_cast<uint16_t>(count);
  shortened_ = false;
}

bool SendBuffer::next_datagram(size_t least, size_t most) {
  if (!is_open() || count_ == max_count_) return false;
  if (count_ == 1 && !shortened_ && room() > stride_ / 8U) {
    // Frames that pack badly tend to come in runs: a stride that fits them saves the padding.
    const size_t filled = stride_ - room();
    if (kOverhead + most <= filled) {
      stride_ = static_cast<uint16_t>(filled);
      limit_ = cursor_;
      shortened_ = true;
    }
  }
  if (kOverhead + (shortened_ ? most : least) > stride_) return false;
  // The block may hold what was sent to another peer.
  if (room() != 0) std::memset(cursor_, 0, room());
  cursor_ = limit_ + kHeader;
  limit_ += stride_;
  ++count_;
  return true;
}

DatagramSpan SendBuffer::seal() {
  assert(is_open());
  const std::byte* last = limit_ - stride_;
  const bool last_is_empty = cursor_ == last + kHeader;
  const auto size = static_cast<uint32_t>((last_is_empty ? last : cursor_) - start_);
  const auto count = static_cast<uint16_t>(count_ - (last_is_empty ? 1 : 0));
  const DatagramSpan datagrams{next_, start_, size, count,
                               count == 1 ? static_cast<uint16_t>(size) : stride_};
  if (count != 0) {
    sealed_.push_back({datagrams, block_});
    ++block_->users;
    next_ += count;
    used_ += (size + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
  start_ = cursor_ = limit_ = nullptr;
  release_idle_block();
  return datagrams;
}

DatagramSpan SendBuffer::find(Run run) const {
  size_t low = 0;
  for (size_t high = sealed_.size(); high - low > 1;) {
    const size_t middle = (low + high) / 2;
    (sealed_[middle].datagrams.sequence <= run.begin ? low : high) = middle;
  }
  const DatagramSpan& batch = sealed_[low].datagrams;
  assert(run.begin >= batch.sequence && run.begin < batch.run().end);
  return batch.slice(run.begin - batch.sequence, run.end - run.begin);
}

void SendBuffer::for_each_frame(const SequenceSet& acknowledged,
                                const std::function<void(ConstBytes)>& visit) const {
  const auto visit_datagram = [&](const std::byte* start, size_t size) {
    ConstBytes frames = ConstBytes(start, size).subspan(kHeader);
    for (ConstBytes frame; !(frame = wire::take_frame(frames)).empty();) visit(frame);
  };
  for (size_t i = 0; i < sealed_.size(); ++i) {
    const DatagramSpan& batch = sealed_[i].datagrams;
    for (size_t index = 0; index < batch.count; ++index) {
      const DatagramSpan one = batch.slice(index, 1);
      if (!acknowledged.contains(one.sequence)) visit_datagram(one.data, one.size);
    }
  }
  for (size_t index = 0; is_open() && index < count_; ++index) {
    const std::byte* start = start_ + index * stride_;
    visit_datagram(start, std::min<size_t>(stride_, cursor_ - start));
  }
}

void SendBuffer::release_below(uint64_t sequence) {
  while (!sealed_.empty() && sealed_.front().datagrams.run().end <= sequence) {
    pool_.release(sealed_.front().block);
    sealed_.pop_front();
  }
  release_idle_block();
}

void SendBuffer::release_idle_block() {
  if (block_ == nullptr || !sealed_.empty() || is_open()) return;
  pool_.release(block_);
  block_ = nullptr;
}

SendBuffer::~SendBuffer() {
  start_ = cursor_ = limit_ = nullptr;
  release_below(next_);
}

void SendBuffer::trim() {
  if (sealed_.empty()) sealed_ = {};
}

}  // namespace weft::reliable
