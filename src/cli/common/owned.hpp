#pragma once

#include <rdma/fabric.h>

#include <memory>

namespace weft::cli {

struct CloseObject {
  void operator()(auto* object) const { fi_close(&object->fid); }
};

// A libfabric object, such as a fid_ep.
template <class Object>
using Owned = std::unique_ptr<Object, CloseObject>;

}  // namespace weft::cli
