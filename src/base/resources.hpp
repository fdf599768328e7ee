// Threads, memory files and descriptors, taken so that no resource limit ends the process.
#pragma once

#include <cstddef>
#include <functional>
#include <thread>

#include "base/descriptor.hpp"

namespace weft {

// Every signal is blocked: the program's handlers expect to run on its own threads. Throws Error.
std::thread start_thread(const char* name, std::function<void()> body);

// A sealable memfd of that size. Throws Error.
Descriptor make_memory_file(const char* name, size_t size);

// For a descriptor that Weft can do without. Throws Error if it is among the last eighth of those
// that the process may open, which are left to the program.
void require_headroom(const Descriptor& descriptor);

}  // namespace weft
