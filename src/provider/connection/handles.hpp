#pragma once

#include <rdma/fabric.h>

#include <set>

#include "base/descriptor.hpp"

namespace weft::provider {

// Lists a handle as live. The handle in an fi_info can outlive its object.
class LiveHandle {
 public:
  explicit LiveHandle(const struct fid& handle) : handle_(handle) {
    const ForkBarrier barrier;
    live().insert(&handle);
  }
  LiveHandle(const LiveHandle&) = delete;
  LiveHandle& operator=(const LiveHandle&) = delete;
  ~LiveHandle() {
    const ForkBarrier barrier;
    live().erase(&handle_);
  }

  // Does not touch what `handle` points to.
  static bool exists(const struct fid* handle) {
    const ForkBarrier barrier;
    return live().contains(handle);
  }

 private:
  // Guarded by a ForkBarrier. Never destroyed: objects may be closed after static destructors.
  static std::set<const struct fid*>& live() {
    static auto* const handles = new std::set<const struct fid*>;
    return *handles;
  }

  const struct fid& handle_;
};

}  // namespace weft::provider
