// With libfaulty_verbs.so in LD_PRELOAD, what Weft asks of the real libibverbs can be made to fail.
//
// Soft-RoCE registers no dmabuf. With FAULTY_VERBS_DMABUF set, it takes those that can be mapped.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

// Null without that library.
#define FAULTY_VERBS_FUNCTION(name) ((__typeof__(&(name)))dlsym(RTLD_DEFAULT, #name))

#ifdef __cplusplus
extern "C" {
#endif

// These four are as in efa_model.h.
void faulty_verbs_fail_call(long n, int error);
void faulty_verbs_fail_next(const char* call, int error);
const char* faulty_verbs_failed_call(void);
long faulty_verbs_live_objects(void);

// The first three imitate other devices. The others tell what Weft last asked for.
struct faulty_verbs_quirks {
  bool lacks_ud;         // as Azure's MANA
  uint32_t most_inline;  // past it, ibv_create_qp fails and sets no errno, as on bnxt_re
  uint16_t pkeys[4];     // the partition table, unless it starts with 0
  uint32_t inline_size;
  unsigned access;
  uint16_t ud_pkey_index, rc_pkey_index;
  struct ibv_ah_attr ud_route, rc_route;
};

struct faulty_verbs_quirks* faulty_verbs_device(void);

// While it is on, RC queue pairs are joined to one that does not exist, and give up quickly.
void faulty_verbs_break_rc_paths(int on);

// Puts the UD queue pair that was made last in the error state.
void faulty_verbs_stop_newest_ud_pair(void);

#ifdef __cplusplus
}
#endif
