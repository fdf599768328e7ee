#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string_view>

#include "client/failure.hpp"

namespace weft::client {

inline constexpr uint32_t kFabricVersion = FI_VERSION(1, 17);

struct CloseFid {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class Object>
using Fid = std::unique_ptr<Object, CloseFid>;

using Info = std::unique_ptr<fi_info, FreeInfo>;

// Owns what `call(&pointer)` opens.
template <class Object, class Call>
Fid<Object> open_fid(std::string_view action, Call call) {
  Object* object = nullptr;
  check(call(&object), action);
  return Fid<Object>(object);
}

// One entry, without those that follow it. Null gives a blank one.
inline Info copy_info(const fi_info* info) {
  Info copy(fi_dupinfo(info));
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

}  // namespace weft::client
