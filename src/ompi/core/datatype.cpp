#include "ompi/core/datatype.hpp"

#include <cstring>

#include "memory/device/runtimes.hpp"

namespace weft::ompi {
namespace {

constexpr size_t kCheckpointSpacing = 64 * kKiB;

Blocks blocks_of(const ddt_elem_desc_t& element, uintptr_t origin) {
  const size_t size = element.blocklen * opal_datatype_basicDatatypes[element.common.type]->size;
  return {origin + element.disp, size, size == 0 ? 0 : size_t{element.count}, element.extent};
}

template <size_t Size>
void copy_each(std::byte* to, ptrdiff_t to_stride, const std::byte* from, ptrdiff_t from_stride,
               size_t size, size_t count) {
#pragma GCC unroll 4
  for (; count != 0; --count, to += to_stride, from += from_stride)
    std::memcpy(to, from, Size != 0 ? Size : size);
}

// A block of a common size is copied without a call.
void copy_blocks(std::byte* to, ptrdiff_t to_stride, const std::byte* from, ptrdiff_t from_stride,
                 const Blocks& blocks) {
  const auto copy = blocks.size == 4    ? copy_each<4>
                    : blocks.size == 8  ? copy_each<8>
                    : blocks.size == 16 ? copy_each<16>
                    : blocks.size == 32 ? copy_each<32>
                    : blocks.size == 64 ? copy_each<64>
                                        : copy_each<0>;
  copy(to, to_stride, from, from_stride, blocks.size, blocks.count);
}

iovec block_at(const Blocks& blocks, size_t index) {
  return {reinterpret_cast<void*>(blocks.first + index * blocks.stride), blocks.size};
}

}  // namespace

TypedBuffer TypedBuffer::locate() const {
  if (size() == 0) return *this;
  TypedBuffer result = *this;
  void* first = memory::device::tag_if_device(first_byte(), contiguous() ? size() : 1);
  result.address = reinterpret_cast<uintptr_t>(first) - type->super.true_lb;
  return result;
}

void DatatypeCursor::rewind(const TypedBuffer& buffer) {
  description_ = &buffer.type->super.opt_desc;
  index_ = passed_ = position_ = 0;
  loops_.clear();
  rest_ = {};
  if (buffer.contiguous()) {
    rest_ = {reinterpret_cast<uintptr_t>(buffer.first_byte()), buffer.size(), 1};
    return;
  }
  loops_.reserve(1 + buffer.type->super.loops);
  enter_loop(description_->used, buffer.count, buffer.extent(), buffer.address);
}

// The loop's body starts at `index_`. A loop around a single block is the same as one entry.
void DatatypeCursor::enter_loop(size_t body_end, size_t iterations, ptrdiff_t extent,
                                uintptr_t origin) {
  const ddt_elem_desc_t& first = description_->desc[index_].elem;
  if (body_end == index_ + 1 && first.count == 1) {
    rest_ = blocks_of(first, origin);
    rest_.count *= iterations;
    rest_.stride = extent;
  } else if (iterations != 0) {
    loops_.push_back({index_, iterations, extent, origin});
    return;
  }
  index_ = body_end + 1;
}

void DatatypeCursor::find_blocks() {
  while (rest_.count == 0) {
    Loop& loop = loops_.back();
    const dt_elem_desc_t* entry = &description_->desc[index_++];
    if (index_ > description_->used || entry->elem.common.type == OPAL_DATATYPE_END_LOOP) {
      if (--loop.iterations_left == 0) {
        loops_.pop_back();
      } else {
        loop.origin += loop.extent;
        index_ = loop.body;
      }
    } else if (entry->elem.common.type == OPAL_DATATYPE_LOOP) {
      enter_loop(index_ - 1 + entry->loop.items, entry->loop.loops, entry->loop.extent,
                 loop.origin);
    } else {
      rest_ = blocks_of(entry->elem, loop.origin);
    }
  }
}

Blocks DatatypeCursor::next(size_t most, size_t most_blocks) {
  find_blocks();
  Blocks taken = rest_;
  size_t finished = 0;
  if (passed_ != 0 || most < rest_.size) {
    taken = {rest_.first + passed_, std::min(most, rest_.size - passed_), 1};
    passed_ = passed_ + taken.size == rest_.size ? 0 : passed_ + taken.size;
    finished = passed_ == 0 ? 1 : 0;
  } else {
    taken.count = std::min(taken.count, most_blocks);
    if (taken.count * rest_.size > most) taken.count = most / rest_.size;
    finished = taken.count;
  }
  rest_.first += finished * rest_.stride;
  rest_.count -= finished;
  position_ += taken.size * taken.count;
  return taken;
}

void DatatypePacker::reset(const TypedBuffer& buffer) {
  buffer_ = buffer;
  set_size(buffer.size());
  cursor_.rewind(buffer);
  checkpoints_.clear();
}

void DatatypePacker::seek(size_t offset) {
  const auto advance = [](DatatypeCursor& cursor, size_t position) {
    while (cursor.position() < position) cursor.next(position - cursor.position());
  };
  const size_t wanted = offset / kCheckpointSpacing;
  if (checkpoints_.empty()) checkpoints_.emplace_back().rewind(buffer_);
  while (checkpoints_.size() <= wanted) {
    checkpoints_.push_back(checkpoints_.back());
    advance(checkpoints_.back(), (checkpoints_.size() - 1) * kCheckpointSpacing);
  }
  if (cursor_.position() > offset || cursor_.position() < checkpoints_[wanted].position())
    cursor_ = checkpoints_[wanted];
  advance(cursor_, offset);
}

template <class Copy>
void DatatypePacker::for_each_run(size_t offset, size_t size, Copy copy) {
  if (size != 0 && cursor_.position() != offset) seek(offset);
  for (size_t done = 0; done < size;) {
    const Blocks blocks = cursor_.next(size - done);
    copy(blocks, done);
    done += blocks.size * blocks.count;
  }
}

void DatatypePacker::pack(size_t offset, Bytes to) {
  for_each_run(offset, to.size(), [&](const Blocks& blocks, size_t done) {
    const auto* first = reinterpret_cast<const std::byte*>(blocks.first);
    if (!memory::device::is_tagged(first))
      return copy_blocks(&to[done], static_cast<ptrdiff_t>(blocks.size), first, blocks.stride,
                         blocks);
    for (size_t i = 0; i < blocks.count; ++i) {
      const iovec block = block_at(blocks, i);
      memory::gather({&block, 1}, 0, to.subspan(done + i * blocks.size, blocks.size));
    }
  });
}

void DatatypePacker::unpack(size_t offset, ConstBytes from) {
  for_each_run(offset, from.size(), [&](const Blocks& blocks, size_t done) {
    auto* first = reinterpret_cast<std::byte*>(blocks.first);
    if (!memory::device::is_tagged(first))
      return copy_blocks(first, blocks.stride, &from[done], static_cast<ptrdiff_t>(blocks.size),
                         blocks);
    for (size_t i = 0; i < blocks.count; ++i) {
      const iovec block = block_at(blocks, i);
      memory::scatter({&block, 1}, 0, from.subspan(done + i * blocks.size, blocks.size));
    }
  });
}

void pack(const TypedBuffer& from, Bytes to) {
  if (to.empty()) return;
  DatatypePacker packer;
  packer.reset(from);
  packer.pack(0, to);
}

void unpack(const TypedBuffer& to, ConstBytes from) {
  if (from.empty()) return;
  DatatypePacker packer;
  packer.reset(to);
  packer.unpack(0, from);
}

}  // namespace weft::ompi
