#pragma once

#include <rdma/fabric.h>

namespace weft::provider {

// An fi_info's handle can outlive its object, so those that live are listed for as long as one of
// these does.
class LiveHandle {
 public:
  explicit LiveHandle(const struct fid& handle);
  LiveHandle(const LiveHandle&) = delete;
  LiveHandle& operator=(const LiveHandle&) = delete;
  ~LiveHandle();

  // Does not touch what `handle` points to.
  static bool exists(const struct fid* handle);

 private:
  const struct fid& handle_;
};

}  // namespace weft::provider
