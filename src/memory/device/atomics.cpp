#include "memory/device/atomics.hpp"

#include <mutex>
#include <vector>

#include "memory/atomics.hpp"
#include "memory/device/copy_stream.hpp"

namespace weft::memory::device {

void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* result, size_t count) {
  static constinit std::mutex mutex;
  std::vector<std::byte> before(count * atomic_size(datatype));
  const std::lock_guard lock(mutex);
  download(before, target);
  std::vector<std::byte> after = before;
  memory::apply_atomic(datatype, op, after.data(), operand, compare, result, count);
  if (after != before) upload(target, after);
}

}  // namespace weft::memory::device
