#pragma once

#include <rdma/fi_atomic.h>

namespace weft::provider {

// fi_query_atomic.
int query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags);

}  // namespace weft::provider
