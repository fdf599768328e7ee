#include "provider/connection/handles.hpp"

#include <set>

#include "base/descriptor.hpp"

namespace weft::provider {
namespace {

// Guarded by a ForkBarrier. Never destroyed: objects may be closed after static destructors.
std::set<const struct fid*>& live_handles() {
  static auto* const handles = new std::set<const struct fid*>;
  return *handles;
}

}  // namespace

LiveHandle::LiveHandle(const struct fid& handle) : handle_(handle) {
  const ForkBarrier barrier;
  live_handles().insert(&handle);
}

LiveHandle::~LiveHandle() {
  const ForkBarrier barrier;
  live_handles().erase(&handle_);
}

bool LiveHandle::exists(const struct fid* handle) {
  const ForkBarrier barrier;
  return live_handles().contains(handle);
}

}  // namespace weft::provider
