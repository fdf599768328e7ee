#pragma once

#include <rdma/fabric.h>

namespace weft::provider {

// Lists a handle as live. The handle in an fi_info can outlive its object.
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
