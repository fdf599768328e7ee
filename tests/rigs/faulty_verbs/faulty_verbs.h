// With libfaulty_verbs.so in LD_PRELOAD, what Weft asks of the real libibverbs can be made to fail.
//
// Soft-RoCE registers no dmabuf. With FAULTY_VERBS_DMABUF set, it takes those that can be mapped.
#pragma once

#include <dlfcn.h>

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

// While it is on, RC queue pairs are joined to one that does not exist, and give up quickly.
void faulty_verbs_break_rc_paths(int on);

// Puts the UD queue pair that was made last in the error state.
void faulty_verbs_stop_newest_ud_pair(void);

#ifdef __cplusplus
}
#endif
