#include "client/regions/buffer_location.hpp"

#include "base/error.hpp"
#include "client/failure.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::client {
namespace {

int ordinal_of(const memory::device::Device& device) {
  memory::device::Runtime& runtime = device.runtime();
  for (uint32_t ordinal = 0; ordinal < runtime.device_count(); ++ordinal) {
    if (&runtime.device({ordinal}) == &device) return static_cast<int>(ordinal);
  }
  return 0;  // a subdevice, which libfabric has no number for
}

}  // namespace

BufferLocation BufferLocation::of(ConstBytes buffer) {
  if (buffer.empty() || !memory::device::may_be_present()) return {};
  try {
    const auto allocation = memory::device::describe(buffer.data());
    if (!allocation || allocation->device == nullptr) return {};
    memory::device::check_extent(*allocation, buffer.data(), buffer.size());
    const memory::device::Device& device = *allocation->device;
    return {device.runtime().iface(), ordinal_of(device), allocation->id};
  } catch (const Error& error) {
    fail(Code::kInvalidArgument, "{}", error.what());
  }
}

}  // namespace weft::client
