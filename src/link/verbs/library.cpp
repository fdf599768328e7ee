#include "link/verbs/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cerrno>

#include "base/error.hpp"

namespace weft::link::verbs {
namespace {

template <class Function>
void find_symbol(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(handle == nullptr ? nullptr : dlsym(handle, name));
}

VerbsApi open_library() {
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  if (verbs == nullptr) throw Error(ENOENT, fmt::format("cannot load rdma-core: {}", dlerror()));
  const auto require = [verbs](const char* name, auto& function) {
    find_symbol(verbs, name, function);
    if (function == nullptr) throw Error(ENOENT, fmt::format("libibverbs.so.1 lacks {}", name));
  };
  VerbsApi result{};
  require("ibv_get_device_list", result.get_device_list);
  require("ibv_free_device_list", result.free_device_list);
  require("ibv_open_device", result.open_device);
  require("ibv_close_device", result.close_device);
  require("ibv_query_device", result.query_device);
  require("ibv_query_port", result.query_port);
  require("ibv_query_gid", result.query_gid);
  require("ibv_get_async_event", result.get_async_event);
  require("ibv_ack_async_event", result.ack_async_event);
  require("ibv_alloc_pd", result.alloc_pd);
  require("ibv_dealloc_pd", result.dealloc_pd);
  require("ibv_reg_mr", result.reg_mr);
  require("ibv_dereg_mr", result.dereg_mr);
  require("ibv_create_ah", result.create_ah);
  require("ibv_destroy_ah", result.destroy_ah);
  require("ibv_create_comp_channel", result.create_comp_channel);
  require("ibv_destroy_comp_channel", result.destroy_comp_channel);
  require("ibv_get_cq_event", result.get_cq_event);
  require("ibv_ack_cq_events", result.ack_cq_events);
  require("ibv_create_cq", result.create_cq);
  require("ibv_destroy_cq", result.destroy_cq);
  require("ibv_create_qp", result.create_qp);
  require("ibv_modify_qp", result.modify_qp);
  require("ibv_destroy_qp", result.destroy_qp);
  find_symbol(verbs, "ibv_qp_to_qp_ex", result.qp_to_qp_ex);
  find_symbol(verbs, "_ibv_query_gid_table", result.query_gid_table);
  find_symbol(verbs, "ibv_reg_dmabuf_mr", result.reg_dmabuf_mr);
  find_symbol(verbs, "ibv_is_fork_initialized", result.is_fork_initialized);

  void* efa = dlopen("libefa.so.1", RTLD_NOW);
  find_symbol(efa, "efadv_query_device", result.efa_query_device);
  find_symbol(efa, "efadv_query_ah", result.efa_query_ah);
  find_symbol(efa, "efadv_create_qp_ex", result.efa_create_qp_ex);
  find_symbol(efa, "efadv_create_cq", result.efa_create_cq);
  return result;
}

}  // namespace

const VerbsApi& library() {
  static const VerbsApi opened = open_library();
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
