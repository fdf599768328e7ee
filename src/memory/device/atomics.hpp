#pragma once

#include <cstddef>

namespace weft::memory::device {

// memory::apply_atomic for a tagged `target`: the elements are fetched, changed and put back under
// one lock. So it is atomic against this process's endpoints, and not against the device's kernels.
void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* result, size_t count);

}  // namespace weft::memory::device
