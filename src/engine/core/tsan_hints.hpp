// Tells ThreadSanitizer that a frame is sent before it arrives. It cannot see that through the
// kernel, or through two mappings of one memory.
#pragma once

#include <array>

#include "wire/address.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace weft::engine {

#ifdef __SANITIZE_THREAD__
inline void* sync_object_of(const wire::Name& name) {
  static std::array<uint64_t, 1024> objects;
  return &objects[name.hash() % objects.size()];
}
inline void tsan_on_send(const wire::Name& to) {
  __tsan_release(sync_object_of(to));
}
inline void tsan_on_arrival(const wire::Name& at) {
  __tsan_acquire(sync_object_of(at));
}
#else
inline void tsan_on_send(const wire::Name& /*to*/) {}
inline void tsan_on_arrival(const wire::Name& /*at*/) {}
#endif

}  // namespace weft::engine
