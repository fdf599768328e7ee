// What this process holds, for cases about leaks and budgets.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace weft::behaviour {

size_t open_descriptors();
size_t running_threads();
size_t allocated_bytes();
size_t resident_bytes();  // under a sanitizer, which keeps freed memory, the allocated ones
std::chrono::nanoseconds processor_time();

// The paths of its shared mappings. Those of nameless memory begin with "/memfd:".
std::vector<std::string> shared_mappings();

}  // namespace weft::behaviour
