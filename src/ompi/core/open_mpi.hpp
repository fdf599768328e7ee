// Open MPI's internal headers, and what differs between 4.1 and 5.
#pragma once

#include "ompi/core/opal_threads.hpp"

// One of these headers opens such a block, and does not close it.
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS
extern "C" {

// Two inline functions pass a `void*` for a `void**`, which C++ forbids. These macros add the cast.
#include <opal/class/opal_hash_table.h>
#if OMPI_MAJOR_VERSION >= 5
#define opal_hash_table_get_value_ptr(table, key, size, value) \
  opal_hash_table_get_value_ptr(table, key, size, static_cast<void**>(value))
#else
#include <opal/threads/mutex.h>
#define opal_thread_compare_exchange_strong_ptr(place, expected, value) \
  opal_thread_compare_exchange_strong_ptr(place, static_cast<void**>(expected), value)
#endif

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/coll/coll.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request.h>
#include <ompi/runtime/mpiruntime.h>
#include <ompi/win/win.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <opal/runtime/opal_progress.h>
#if OMPI_MAJOR_VERSION >= 5
#include <opal/mca/pmix/pmix-internal.h>
#else
#include <opal/mca/pmix/pmix.h>
#endif
}

#include <cstdint>

namespace weft::ompi {

// Only under MPI_THREAD_MULTIPLE does this cost a locked instruction. Returns the new value.
inline int32_t add_to(int32_t& counter, int32_t amount) {
  if (opal_using_threads()) [[unlikely]]
    return __atomic_add_fetch(&counter, amount, __ATOMIC_ACQ_REL);
  return counter += amount;
}

inline int32_t value_of(const int32_t& counter) {
  return __atomic_load_n(&counter, __ATOMIC_ACQUIRE);
}

// For a send that has finished within its call.
inline ompi_request_t* finished_send() {
#if MPI_VERSION >= 4
  return &ompi_request_empty_send;
#else
  return &ompi_request_empty;
#endif
}

inline bool is_revoked([[maybe_unused]] ompi_communicator_t& comm) {
#if OPAL_ENABLE_FT_MPI
  return ompi_comm_is_revoked(&comm);
#else
  return false;
#endif
}

}  // namespace weft::ompi
