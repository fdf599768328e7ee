#include "behaviour/rig/memory.hpp"

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "memory/device/runtimes.hpp"
#include "memory/segments.hpp"

namespace weft::behaviour {
namespace {

using memory::device::Runtime;

constexpr const char* kMemoryVariable = "WEFT_TEST_MEMORY";

Runtime* runtime_named(const char* word) {
  if (word == nullptr || *word == '\0') return nullptr;
  for (const memory::device::Vendor& vendor : memory::device::kVendors) {
    if (vendor.word == word) return &memory::device::open_runtime(vendor);
  }
  throw std::runtime_error(std::string(kMemoryVariable) + " must be cuda, ze or rocr");
}

Runtime*& selected_runtime() {
  static Runtime* runtime = runtime_named(std::getenv(kMemoryVariable));
  return runtime;
}

}  // namespace

Runtime* current_runtime() {
  return selected_runtime();
}

void select_memory(std::string_view runtime) {
  setenv(kMemoryVariable, std::string(runtime).c_str(), 1);
  selected_runtime() = runtime_named(std::getenv(kMemoryVariable));
}

std::shared_ptr<std::byte> allocate_memory(size_t size) {
  Runtime* runtime = current_runtime();
  if (runtime == nullptr) return {new std::byte[size], std::default_delete<std::byte[]>()};
  // Two are enough to catch a mix-up, and each costs a real GPU a context.
  static std::atomic<uint32_t> turn = 0;
  memory::device::Device& device = runtime->device({runtime->device_count() > 1 ? turn++ % 2 : 0});
  constexpr auto kKind = memory::device::Kind::kDevice;
  return {static_cast<std::byte*>(device.allocate(kKind, std::max<size_t>(size, 1))),
          [&device](std::byte* bytes) { device.free(kKind, bytes); }};
}

bool is_on_device(const void* address) {
  if (current_runtime() == nullptr) return false;
  return memory::device::is_tagged(memory::device::tag_if_device(const_cast<void*>(address), 1));
}

void copy_memory(void* to, const void* from, size_t size) {
  if (current_runtime() == nullptr) return copy_bytes(to, from, size);
  const iovec source{memory::device::tag_if_device(const_cast<void*>(from), size), size};
  const iovec sink{memory::device::tag_if_device(to, size), size};
  if (!memory::on_device({&source, 1})) {
    return memory::scatter({&sink, 1}, 0, {static_cast<const std::byte*>(from), size});
  }
  if (!memory::on_device({&sink, 1})) {
    return memory::gather({&source, 1}, 0, {static_cast<std::byte*>(to), size});
  }
  memory::ScratchBuffer between;
  memory::gather({&source, 1}, 0, between.resize(size));
  memory::scatter({&sink, 1}, 0, between.bytes());
}

}  // namespace weft::behaviour
