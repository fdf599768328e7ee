// ThreadSanitizer cannot see that a frame is sent before it arrives, since that goes through the
// kernel or through two mappings of one memory. So it is told. In other builds these are nothing.
#pragma once

#include <array>

#include "wire/address.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace weft::engine {

#ifdef __SANITIZE_THREAD__
inline void* mailbox_of(const wire::Name& name) {
  static std::array<uint64_t, 1024> mailboxes;
  return &mailboxes[name.hash() % mailboxes.size()];
}
inline void note_sending(const wire::Name& to) {
  __tsan_release(mailbox_of(to));
}
inline void note_arrival(const wire::Name& at) {
  __tsan_acquire(mailbox_of(at));
}
#else
inline void note_sending(const wire::Name& /*to*/) {}
inline void note_arrival(const wire::Name& /*at*/) {}
#endif

}  // namespace weft::engine
