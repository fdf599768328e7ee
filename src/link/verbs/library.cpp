#include "link/verbs/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cerrno>

#include "base/error.hpp"

namespace weft::link::verbs {

void* VerbsApi::open(const char* file, bool required) {
  void* handle = dlopen(file, RTLD_NOW);
  if (handle == nullptr && required)
    throw Error(ENOENT, fmt::format("cannot load rdma-core: {}", dlerror()));
  return handle;
}

VerbsApi::Symbol VerbsApi::find(void* handle, const char* name) {
  return {handle == nullptr ? nullptr : dlsym(handle, name)};
}

VerbsApi::Symbol VerbsApi::require(const char* name) const {
  const Symbol symbol = find(verbs, name);
  if (symbol.address == nullptr) throw Error(ENOENT, fmt::format("libibverbs.so.1 lacks {}", name));
  return symbol;
}

const VerbsApi& library() {
  static const VerbsApi opened;
  return opened;
}

void check(int result, std::string_view action) {
  if (result == 0) return;
  if (result > 0) errno = result;
  throw_verbs_error(action);
}

void throw_verbs_error(std::string_view action) {
  if (errno == 0) errno = EIO;  // some drivers do not say
  throw_errno(action);
}

void set_qp_state(ibv_qp* qp, ibv_qp_attr& attributes, ibv_qp_state state, int mask) {
  attributes.qp_state = state;
  check(library().modify_qp(qp, &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
}

}  // namespace weft::link::verbs
