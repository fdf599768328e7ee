// Open MPI 5.0's headers include three more for POSIX threads, which it does not install. This
// stands in for them.
#pragma once

#include <ompi_config.h>
#include <pthread.h>
#include <sched.h>

#include <string_view>

#if OMPI_MAJOR_VERSION >= 5

static_assert(std::string_view(MCA_threads_base_include_HEADER).find("/pthreads/") !=
                  std::string_view::npos,
              "pml/weft needs an Open MPI that was built for POSIX threads");

#undef MCA_threads_base_include_HEADER
#undef MCA_threads_mutex_base_include_HEADER
#undef MCA_threads_tsd_base_include_HEADER
#define MCA_threads_base_include_HEADER <pthread.h>
#define MCA_threads_mutex_base_include_HEADER <pthread.h>
#define MCA_threads_tsd_base_include_HEADER <pthread.h>

using opal_thread_internal_mutex_t = pthread_mutex_t;
using opal_thread_internal_cond_t = pthread_cond_t;
using opal_tsd_key_t = pthread_key_t;

// The inline code that Weft calls makes no recursive mutex.
#define opal_thread_internal_mutex_init(mutex, recursive) pthread_mutex_init(mutex, nullptr)
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, nullptr)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy
#define opal_tsd_get(key, value) (*(value) = pthread_getspecific(key))
extern "C" {
static inline void opal_thread_yield() {
  sched_yield();
}
}

#endif
