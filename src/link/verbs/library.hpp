// libibverbs and libefa, opened at run time so that Weft loads on hosts that lack them.
//
// Only the exported functions are here. Those of the data path are inline in the headers, and call
// through the objects.
#pragma once

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {

// EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE, which the headers of rdma-core 44 lack.
inline constexpr uint32_t kEfaCanWrite = 1 << 3;

struct VerbsApi {
  struct Symbol {
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
    void* address;
  };

  static void* open(const char* file, bool required);
  static Symbol find(void* handle, const char* name);
  Symbol require(const char* name) const;

  void* verbs = open("libibverbs.so.1", true);
  decltype(&ibv_get_device_list) get_device_list = require("ibv_get_device_list");
  decltype(&ibv_free_device_list) free_device_list = require("ibv_free_device_list");
  decltype(&ibv_open_device) open_device = require("ibv_open_device");
  decltype(&ibv_close_device) close_device = require("ibv_close_device");
  decltype(&ibv_query_device) query_device = require("ibv_query_device");
  // The exported function fills in only the older fields.
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*) = require("ibv_query_port");
  decltype(&ibv_query_gid) query_gid = require("ibv_query_gid");
  decltype(&ibv_get_async_event) get_async_event = require("ibv_get_async_event");
  decltype(&ibv_ack_async_event) ack_async_event = require("ibv_ack_async_event");
  decltype(&ibv_alloc_pd) alloc_pd = require("ibv_alloc_pd");
  decltype(&ibv_dealloc_pd) dealloc_pd = require("ibv_dealloc_pd");
  decltype(&ibv_reg_mr) reg_mr = require("ibv_reg_mr");
  decltype(&ibv_dereg_mr) dereg_mr = require("ibv_dereg_mr");
  decltype(&ibv_create_ah) create_ah = require("ibv_create_ah");
  decltype(&ibv_destroy_ah) destroy_ah = require("ibv_destroy_ah");
  decltype(&ibv_create_comp_channel) create_comp_channel = require("ibv_create_comp_channel");
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel = require("ibv_destroy_comp_channel");
  decltype(&ibv_get_cq_event) get_cq_event = require("ibv_get_cq_event");
  decltype(&ibv_ack_cq_events) ack_cq_events = require("ibv_ack_cq_events");
  decltype(&ibv_create_cq) create_cq = require("ibv_create_cq");
  decltype(&ibv_destroy_cq) destroy_cq = require("ibv_destroy_cq");
  decltype(&ibv_create_qp) create_qp = require("ibv_create_qp");
  decltype(&ibv_modify_qp) modify_qp = require("ibv_modify_qp");
  decltype(&ibv_destroy_qp) destroy_qp = require("ibv_destroy_qp");

  // The rest are null where the libraries are too old, or libefa is missing.
  decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex = find(verbs, "ibv_qp_to_qp_ex");
  decltype(&_ibv_query_gid_table) query_gid_table = find(verbs, "_ibv_query_gid_table");
  decltype(&ibv_reg_dmabuf_mr) reg_dmabuf_mr = find(verbs, "ibv_reg_dmabuf_mr");
  decltype(&ibv_is_fork_initialized) is_fork_initialized = find(verbs, "ibv_is_fork_initialized");
  void* efa = open("libefa.so.1", false);
  decltype(&efadv_query_device) efa_query_device = find(efa, "efadv_query_device");
  decltype(&efadv_query_ah) efa_query_ah = find(efa, "efadv_query_ah");
  decltype(&efadv_create_qp_ex) efa_create_qp_ex = find(efa, "efadv_create_qp_ex");
  decltype(&efadv_create_cq) efa_create_cq = find(efa, "efadv_create_cq");
};

// Opens the libraries at the first call, for good. Throws Error.
const VerbsApi& library();

// For the calls that return an errno, or -1 and set it. Throws Error with "ACTION: errno's text".
void check(int result, std::string_view action);

// `mask` says which other attributes to set. Throws Error.
void set_qp_state(ibv_qp* qp, ibv_qp_attr& attributes, ibv_qp_state state, int mask = 0);

// Does nothing in a forked child, where it would destroy the parent's object.
class VerbsDeleter {
 public:
  void operator()(ibv_context* context) const {
    call(library().close_device, context, "a device's context");
  }
  void operator()(ibv_pd* pd) const { call(library().dealloc_pd, pd, "a protection domain"); }
  void operator()(ibv_mr* mr) const { call(library().dereg_mr, mr, "a registration"); }
  void operator()(ibv_ah* ah) const { call(library().destroy_ah, ah, "an address handle"); }
  void operator()(ibv_comp_channel* channel) const {
    call(library().destroy_comp_channel, channel, "a completion channel");
  }
  void operator()(ibv_cq* cq) const { call(library().destroy_cq, cq, "a completion queue"); }
  void operator()(ibv_qp* qp) const { call(library().destroy_qp, qp, "a queue pair"); }

 private:
  template <class Object>
  void call(int (*destroy)(Object*), Object* object, const char* what) const {
    if (fork_generation_.inherited()) return;
    if (const int result = destroy(object); result != 0) {
      log::warn("verbs: destroying {}: {}", what, errno_text(result > 0 ? result : errno));
    }
  }

  ForkGeneration fork_generation_;
};

template <class Object>
using VerbsPtr = std::unique_ptr<Object, VerbsDeleter>;

[[noreturn]] void throw_verbs_error(std::string_view action);

// Takes what a call has just made. If that is null, throws Error with errno.
template <class Object>
VerbsPtr<Object> own(Object* object, std::string_view action) {
  if (object == nullptr) throw_verbs_error(action);
  return VerbsPtr<Object>(object);
}

// A descriptor that libibverbs owns, which a forked child closes like Weft's own. A child that kept
// it would keep the parent's queue pairs alive, and so hide the parent's death.
class LentDescriptor {
 public:
  explicit LentDescriptor(int fd) : listed_(Descriptor::open([fd] { return fd > 2 ? fd : -1; })) {}
  ~LentDescriptor() { listed_.release(); }

 private:
  Descriptor listed_;
};

}  // namespace weft::link::verbs
