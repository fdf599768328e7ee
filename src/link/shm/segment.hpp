#pragma once

#include <cstddef>
#include <memory>

#include "base/descriptor.hpp"

namespace weft::link::shm {

// Nameless, zeroed memory of a fixed size. It vanishes with its last user. Throws Error.
Descriptor make_memory(size_t size);

// Checks that nobody can shrink the memory under us. A forked child gets none of it. Throws Error.
void* map_memory(const Descriptor& memory, size_t size);
void unmap_memory(void* address, size_t size);

template <class T>
struct Unmap {
  void operator()(T* layout) const { unmap_memory(layout, sizeof(T)); }
};

template <class T>
using Mapped = std::unique_ptr<T, Unmap<T>>;

template <class T>
Mapped<T> map(const Descriptor& memory) {
  return Mapped<T>(static_cast<T*>(map_memory(memory, sizeof(T))));
}

}  // namespace weft::link::shm
