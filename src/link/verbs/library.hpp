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

// A member that points to ibv_NAME.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name.
#define WEFT_VERBS_CALL(name) decltype(&ibv_##name) name = require("ibv_" #name)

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
  WEFT_VERBS_CALL(get_device_list);
  WEFT_VERBS_CALL(free_device_list);
  WEFT_VERBS_CALL(open_device);
  WEFT_VERBS_CALL(close_device);
  WEFT_VERBS_CALL(query_device);
  // The exported function fills in only the older fields.
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*) = require("ibv_query_port");
  WEFT_VERBS_CALL(query_gid);
  WEFT_VERBS_CALL(query_pkey);
  WEFT_VERBS_CALL(get_async_event);
  WEFT_VERBS_CALL(ack_async_event);
  WEFT_VERBS_CALL(alloc_pd);
  WEFT_VERBS_CALL(dealloc_pd);
  WEFT_VERBS_CALL(reg_mr);
  WEFT_VERBS_CALL(dereg_mr);
  WEFT_VERBS_CALL(create_ah);
  WEFT_VERBS_CALL(destroy_ah);
  WEFT_VERBS_CALL(create_comp_channel);
  WEFT_VERBS_CALL(destroy_comp_channel);
  WEFT_VERBS_CALL(get_cq_event);
  WEFT_VERBS_CALL(ack_cq_events);
  WEFT_VERBS_CALL(create_cq);
  WEFT_VERBS_CALL(destroy_cq);
  WEFT_VERBS_CALL(create_qp);
  WEFT_VERBS_CALL(modify_qp);
  WEFT_VERBS_CALL(destroy_qp);

  // The rest are null where the libraries are too old, or libefa is missing.
  decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex = find(verbs, "ibv_qp_to_qp_ex");
  decltype(&_ibv_query_gid_table) query_gid_table = find(verbs, "_ibv_query_gid_table");
  decltype(&ibv_reg_mr_iova2) reg_mr_iova2 = find(verbs, "ibv_reg_mr_iova2");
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
