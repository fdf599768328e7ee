// Weft finds each verb with dlsym, so this takes over dlsym and hands out wrappers. Libraries that
// are linked with libibverbs are not affected.
#define _GNU_SOURCE
#include "faulty_verbs.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_long calls_left;
static atomic_int error_to_give;
static const char* _Atomic counted_call;  // NULL: all of them
static const char* _Atomic failed_call;
static atomic_long live_objects;
static atomic_bool rc_is_broken;
static struct ibv_qp* _Atomic newest_ud_pair;
static struct ibv_context_ops driver;
static struct faulty_verbs_quirks quirks = {.most_inline = UINT32_MAX};

static bool fails(const char* call) {
  const char* only = counted_call;
  if (only != NULL && strcmp(only, call) != 0) return false;
  if (calls_left <= 0 || --calls_left != 0) return false;
  failed_call = call;
  errno = error_to_give;
  return true;
}

static void* counted(void* object) {
  if (object != NULL) ++live_objects;
  return object;
}

#define REAL(name) static __typeof__(&(name)) real_##name;

#define MAKER(name, parameters, arguments)                       \
  REAL(name)                                                     \
  static void* wrapped_##name parameters {                       \
    return fails(#name) ? NULL : counted(real_##name arguments); \
  }

#define QUERY(name, parameters, arguments)               \
  REAL(name)                                             \
  static int wrapped_##name parameters {                 \
    return fails(#name) ? errno : real_##name arguments; \
  }

#define DESTROYER(name, type)                      \
  REAL(name)                                       \
  static int wrapped_##name(struct type* object) { \
    const int result = real_##name(object);        \
    if (result == 0) --live_objects;               \
    return result;                                 \
  }

// clang-format off
MAKER(ibv_alloc_pd, (struct ibv_context* context), (context))
MAKER(ibv_reg_mr, (struct ibv_pd* pd, void* at, size_t size, int access), (pd, at, size, access))
MAKER(ibv_create_comp_channel, (struct ibv_context* context), (context))
MAKER(ibv_create_cq,
      (struct ibv_context* context, int size, void* own, struct ibv_comp_channel* events, int core),
      (context, size, own, events, core))
QUERY(ibv_query_device, (struct ibv_context* context, struct ibv_device_attr* out), (context, out))
QUERY(ibv_query_gid, (struct ibv_context* context, uint8_t port, int index, union ibv_gid* out),
      (context, port, index, out))
DESTROYER(ibv_close_device, ibv_context)
DESTROYER(ibv_dealloc_pd, ibv_pd)
DESTROYER(ibv_dereg_mr, ibv_mr)
DESTROYER(ibv_destroy_ah, ibv_ah)
DESTROYER(ibv_destroy_comp_channel, ibv_comp_channel)
DESTROYER(ibv_destroy_cq, ibv_cq)
DESTROYER(ibv_destroy_qp, ibv_qp)
REAL(ibv_open_device)
REAL(ibv_create_ah)
REAL(ibv_query_port)
REAL(ibv_query_pkey)
REAL(ibv_create_qp)
REAL(ibv_modify_qp)
// clang-format on

REAL(_ibv_query_gid_table)
static ssize_t wrapped__ibv_query_gid_table(struct ibv_context* context, struct ibv_gid_entry* out,
                                            size_t most, uint32_t flags, size_t size) {
  if (fails("ibv_query_gid_table")) return -errno;
  return real__ibv_query_gid_table(context, out, most, flags, size);
}

static int wrapped_ibv_query_port(struct ibv_context* context, uint8_t port,
                                  struct ibv_port_attr* out) {
  if (fails("ibv_query_port")) return errno;
  const int result = real_ibv_query_port(context, port, (struct _compat_ibv_port_attr*)out);
  if (quirks.pkeys[0] != 0) out->pkey_tbl_len = sizeof quirks.pkeys / sizeof *quirks.pkeys;
  return result;
}

static int wrapped_ibv_query_pkey(struct ibv_context* context, uint8_t port, int index,
                                  __be16* key) {
  if (fails("ibv_query_pkey")) return -1;
  if (quirks.pkeys[0] == 0) return real_ibv_query_pkey(context, port, index, key);
  *key = htobe16(quirks.pkeys[index]);
  return 0;
}

static void* wrapped_ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* route) {
  quirks.ud_route = *route;
  return fails("ibv_create_ah") ? NULL : counted(real_ibv_create_ah(pd, route));
}

REAL(ibv_reg_mr_iova2)
static void* wrapped_ibv_reg_mr_iova2(struct ibv_pd* pd, void* at, size_t size, uint64_t iova,
                                      unsigned access) {
  quirks.access = access;
  return fails("ibv_reg_mr") ? NULL : counted(real_ibv_reg_mr_iova2(pd, at, size, iova, access));
}

// The kernel pins the pages, so they need not stay mapped.
static void* register_pages_of(struct ibv_pd* pd, uint64_t offset, size_t size, uint64_t iova,
                               int fd, int access) {
  const size_t lead = offset % getpagesize();
  char* pages =
      mmap(NULL, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
  if (pages == MAP_FAILED) return NULL;
  void* region = real_ibv_reg_mr_iova2(pd, pages + lead, size, iova, access);
  munmap(pages, lead + size);
  return region;
}

REAL(ibv_reg_dmabuf_mr)
static void* wrapped_ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t size,
                                       uint64_t iova, int fd, int access) {
  if (fails("ibv_reg_dmabuf_mr")) return NULL;
  const bool mapped = getenv("FAULTY_VERBS_DMABUF") != NULL;
  return counted(mapped ? register_pages_of(pd, offset, size, iova, fd, access)
                        : real_ibv_reg_dmabuf_mr(pd, offset, size, iova, fd, access));
}

static int post_send(struct ibv_qp* pair, struct ibv_send_wr* first, struct ibv_send_wr** refused) {
  if (!fails("ibv_post_send")) return driver.post_send(pair, first, refused);
  *refused = first;
  return errno;
}

static int post_recv(struct ibv_qp* pair, struct ibv_recv_wr* first, struct ibv_recv_wr** refused) {
  if (!fails("ibv_post_recv")) return driver.post_recv(pair, first, refused);
  *refused = first;
  return errno;
}

static int req_notify_cq(struct ibv_cq* queue, int solicited) {
  return fails("ibv_req_notify_cq") ? errno : driver.req_notify_cq(queue, solicited);
}

static void* wrapped_ibv_open_device(struct ibv_device* device) {
  struct ibv_context* context = fails("ibv_open_device") ? NULL : real_ibv_open_device(device);
  if (context == NULL) return NULL;
  if (driver.post_send == NULL) driver = context->ops;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.req_notify_cq = req_notify_cq;
  return counted(context);
}

static void* wrapped_ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* attributes) {
  if (attributes->cap.max_inline_data > quirks.most_inline) return NULL;
  if (attributes->qp_type == IBV_QPT_UD && quirks.lacks_ud) {
    errno = EOPNOTSUPP;
    return NULL;
  }
  if (attributes->qp_type == IBV_QPT_UD) quirks.inline_size = attributes->cap.max_inline_data;
  struct ibv_qp* pair = fails("ibv_create_qp") ? NULL : real_ibv_create_qp(pd, attributes);
  if (attributes->qp_type == IBV_QPT_UD) newest_ud_pair = pair;
  return counted(pair);
}

static int wrapped_ibv_modify_qp(struct ibv_qp* pair, struct ibv_qp_attr* attributes, int mask) {
  if (fails("ibv_modify_qp")) return errno;
  struct ibv_qp_attr used = *attributes;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) {
    *(pair->qp_type == IBV_QPT_RC ? &quirks.rc_pkey_index : &quirks.ud_pkey_index) =
        used.pkey_index;
    used.pkey_index = 0;
  }
  if ((mask & IBV_QP_AV) != 0) quirks.rc_route = used.ah_attr;
  if (rc_is_broken && pair->qp_type == IBV_QPT_RC) {
    used.dest_qp_num = 0xfffff0;
    used.timeout = 10;
  }
  return real_ibv_modify_qp(pair, &used, mask);
}

#define WRAP(name)                  \
  if (strcmp(symbol, #name) == 0) { \
    real_##name = found;            \
    return wrapped_##name;          \
  }

void* dlsym(void* handle, const char* symbol) {
  void* (*const real)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  void* found = real(handle, symbol);
  if (found == NULL) return NULL;
  WRAP(ibv_open_device)
  WRAP(ibv_close_device)
  WRAP(ibv_query_device)
  WRAP(ibv_query_port)
  WRAP(ibv_query_pkey)
  WRAP(ibv_query_gid)
  WRAP(_ibv_query_gid_table)
  WRAP(ibv_alloc_pd)
  WRAP(ibv_dealloc_pd)
  WRAP(ibv_reg_mr)
  WRAP(ibv_reg_mr_iova2)
  WRAP(ibv_reg_dmabuf_mr)
  WRAP(ibv_dereg_mr)
  WRAP(ibv_create_ah)
  WRAP(ibv_destroy_ah)
  WRAP(ibv_create_comp_channel)
  WRAP(ibv_destroy_comp_channel)
  WRAP(ibv_create_cq)
  WRAP(ibv_destroy_cq)
  WRAP(ibv_create_qp)
  WRAP(ibv_modify_qp)
  WRAP(ibv_destroy_qp)
  return found;
}

void faulty_verbs_fail_call(long n, int error) {
  failed_call = counted_call = NULL;
  error_to_give = error;
  calls_left = n;
}

void faulty_verbs_fail_next(const char* call, int error) {
  faulty_verbs_fail_call(0, error);
  counted_call = call;
  calls_left = 1;
}

const char* faulty_verbs_failed_call(void) {
  return failed_call;
}

long faulty_verbs_live_objects(void) {
  return live_objects;
}

struct faulty_verbs_quirks* faulty_verbs_device(void) {
  return &quirks;
}

void faulty_verbs_break_rc_paths(int on) {
  rc_is_broken = on != 0;
}

void faulty_verbs_stop_newest_ud_pair(void) {
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
  real_ibv_modify_qp(newest_ud_pair, &attributes, IBV_QP_STATE);
}
