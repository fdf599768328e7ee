// Walks Open MPI's description of a datatype.
//
// Open MPI's own convertor packs only whole elements, costs much to set up and to move backwards,
// and may call a GPU runtime. A frame can end at any byte, and arrive out of order on any thread.
#pragma once

#include <vector>

#include "memory/device/presence.hpp"
#include "memory/segments.hpp"
#include "ompi/core/open_mpi.hpp"

namespace weft::ompi {

// A buffer as an MPI call names it.
struct TypedBuffer {
  TypedBuffer() = default;
  TypedBuffer(const void* start, size_t instances, ompi_datatype_t* datatype)
      : address(reinterpret_cast<uintptr_t>(start)), count(instances), type(datatype) {}

  size_t size() const { return count * type->super.size; }
  ptrdiff_t extent() const { return type->super.ub - type->super.lb; }
  std::byte* first_byte() const {
    return reinterpret_cast<std::byte*>(address + type->super.true_lb);
  }
  iovec as_one_piece() const { return {first_byte(), size()}; }

  bool contiguous() const {
    const unsigned flags = type->super.flags;
    return ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 &&
            ((flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 || count == 1)) ||
           size() == 0;
  }

  // Whether it is known at little cost to be in one piece, and in host memory.
  bool is_plain() const {
    constexpr unsigned kNoGaps = OPAL_DATATYPE_FLAG_CONTIGUOUS | OPAL_DATATYPE_FLAG_NO_GAPS;
    return (type->super.flags & kNoGaps) == kNoGaps && !memory::device::may_be_present();
  }

  // With its address tagged if it is in device memory. Throws Error.
  TypedBuffer located() const {
    if (!memory::device::may_be_present()) [[likely]]
      return *this;
    return locate();
  }

  // For a buffer that is located.
  bool on_device() const { return memory::device::is_tagged(first_byte()); }

  uintptr_t address = 0;
  size_t count = 0;
  ompi_datatype_t* type = nullptr;

 private:
  [[gnu::noinline]] TypedBuffer locate() const;
};

// `count` blocks of `size` bytes each.
struct Blocks {
  uintptr_t first = 0;
  size_t size = 0;
  size_t count = 0;
  ptrdiff_t stride = 0;
};

// A place among a buffer's bytes, in the order in which they are packed.
class DatatypeCursor {
 public:
  // The buffer is not empty.
  void rewind(const TypedBuffer& buffer);

  size_t position() const { return position_; }

  // Passes at least one byte, and `most` at most. There must be as many.
  Blocks next(size_t most, size_t most_blocks = SIZE_MAX);

 private:
  struct Loop {
    size_t body;  // the index of its first entry
    size_t iterations_left;
    ptrdiff_t extent;
    uintptr_t origin;  // of this iteration
  };

  void enter_loop(size_t body_end, size_t iterations, ptrdiff_t extent, uintptr_t origin);
  void find_blocks();

  const dt_type_desc_t* description_ = nullptr;
  size_t index_ = 0;
  std::vector<Loop> loops_;
  Blocks rest_;        // of the current entry
  size_t passed_ = 0;  // bytes of the first of them
  size_t position_ = 0;
};

// Both throw Error if the buffer is a device's, and the copy fails.
class DatatypePacker final : public memory::PackedBuffer {
 public:
  // The buffer is located, and not empty.
  void reset(const TypedBuffer& buffer);

  void pack(size_t offset, Bytes to) override;
  void unpack(size_t offset, ConstBytes from) override;

 private:
  template <class Copy>
  void for_each_run(size_t offset, size_t size, Copy copy);
  void seek(size_t offset);

  TypedBuffer buffer_;
  DatatypeCursor cursor_;
  std::vector<DatatypeCursor> checkpoints_;  // made only once bytes have come out of order
};

// Between a located buffer and the first of its packed bytes.
void pack(const TypedBuffer& from, Bytes to);
void unpack(const TypedBuffer& to, ConstBytes from);

// Keeps a datatype, which the program may free while an operation still uses it.
inline void retain(ompi_datatype_t* type) {
  if (!ompi_datatype_is_predefined(type)) OBJ_RETAIN(type);
}
inline void release(ompi_datatype_t* type) {
  if (!ompi_datatype_is_predefined(type)) OBJ_RELEASE(type);
}

}  // namespace weft::ompi
