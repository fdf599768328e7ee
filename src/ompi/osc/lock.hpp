// A reader-writer lock at a target, taken and given back with the engine's atomics.
//
// A reader lets waiting writers go first, or readers that poll under the lock would starve them.
// But it does so only for a while: a reader that holds the lock may be waiting for this one.
#pragma once

#include "ompi/osc/window.hpp"

namespace weft::ompi {

class RemoteLock {
 public:
  // `offset` is the lock's among the WindowLocks.
  RemoteLock(Window& window, int rank, size_t offset)
      : window_(window), rank_(rank), offset_(offset) {}

  void acquire_shared();
  void acquire_exclusive();

  // These do not wait. They count among the window's outstanding operations.
  void release_shared();
  void release_exclusive();

 private:
  WindowLocks::Lock fetch_add(const WindowLocks::Lock& change);
  void add(const WindowLocks::Lock& change);
  bool try_exclusive();

  Window& window_;
  int rank_;
  size_t offset_;
};

}  // namespace weft::ompi
