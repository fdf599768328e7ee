// Owning handles for libfabric's objects, and checked calls.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string>

#include "base/error.hpp"

namespace weft::ofi {

struct Deleter {
  void operator()(fi_info* list) const { fi_freeinfo(list); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <class Object>
using Fid = std::unique_ptr<Object, Deleter>;
using InfoPtr = Fid<fi_info>;

// Its text is "CALL failed: REASON". A caller may word its own from the members.
struct CallError : Error {
  CallError(int error, const char* function, std::string_view purpose)
      : Error(error, function + std::string(" failed: ") + fi_strerror(error)),
        call(function),
        action(purpose.empty() ? function : purpose) {}

  const char* call;    // "fi_enable"
  std::string action;  // "enable an endpoint"
};

inline void check(ssize_t result, const char* call, std::string_view action = {}) {
  if (result < 0) throw CallError(static_cast<int>(-result), call, action);
}

// Owns the object that `opener(&pointer)` opens. Throws CallError.
template <class Object>
Fid<Object> open(const char* call, std::string_view action, auto opener) {
  Object* object = nullptr;
  check(opener(&object), call, action);
  return Fid<Object>(object);
}

// Unlike the handles' destructors, throws CallError if one refuses.
void close_all(auto&... handles) {
  (check(fi_close(&handles.release()->fid), "fi_close"), ...);
}

}  // namespace weft::ofi
