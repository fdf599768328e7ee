// Where Buffers live. WEFT_TEST_MEMORY=cuda, ze or rocr puts them on the devices of that runtime,
// each on the next one, and adds FI_HMEM to every endpoint. Peers' processes inherit it.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "memory/device/device.hpp"

namespace weft::behaviour {

// Null for host memory.
memory::device::Runtime* current_runtime();

// For the rest of this process and for its peers. Empty selects host memory.
void select_memory(std::string_view runtime);

std::shared_ptr<std::byte> allocate_memory(size_t size);

bool is_on_device(const void* address);

// Either side may be memory of any kind.
void copy_memory(void* to, const void* from, size_t size);

}  // namespace weft::behaviour
