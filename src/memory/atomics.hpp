// The arithmetic of fi_atomic(3), as the target applies it.
//
// Each element is atomic by itself, and all accesses to it must use the same address and size.
// A naturally aligned element of up to 8 bytes is changed by the CPU's atomic instructions, so
// it is also atomic against the program's own atomics and against other processes. Any other
// element is changed under one of a set of process-wide locks, chosen by its address.
//
// Datatypes and operations are plain integers (fi_datatype and fi_op) since they come off the wire.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::memory {

// Which call was made: fi_atomic, fi_fetch_atomic or fi_compare_atomic.
enum class AtomicForm : uint8_t { kPlain, kFetch, kCompare };

// Bytes in one element, or 0 for an unknown datatype.
size_t atomic_size(unsigned datatype);

// Safe for any values, of `form` too.
bool atomic_valid(AtomicForm form, unsigned datatype, unsigned op);

// Applies `op` to `count` elements at `target`, and stores their earlier values at `result` unless
// that is null. The datatype and operation must be valid in some form. FI_ATOMIC_READ ignores
// `operand` and never writes the target; only the compare form reads `compare`. Any pointer may
// have any alignment, and `result` may be the same as `operand` or `compare`.
void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* result, size_t count);

// The same, and many times faster, for a target that no other thread changes meanwhile. `result`
// overlaps nothing.
void apply_unshared(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                    const std::byte* compare, std::byte* result, size_t count);

}  // namespace weft::memory
