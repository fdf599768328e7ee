// A process's libfabric objects: one domain, whose endpoints share an address vector and a queue.
// This is src/ofi for the programs in C. A failure ends the program.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

enum { kPatienceMilliseconds = 20000 };

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {  // NOLINT(modernize-use-using): C reads this too
  void* resources;
  struct fid_av* addresses;
  struct fid_cq* queue;
} Node;

// `port` may be null. With FI_WAIT_NONE the queue can only be polled.
Node open_node(const char* provider, const char* host, const char* port, enum fi_wait_obj wait);

// With the hints of an MPI library, which registers no buffer.
Node open_tagged_node(const char* provider, const char* domain);

struct fid_ep* open_endpoint(const Node* node);

// Its endpoints must be closed.
void close_node(const Node* node);

#ifdef __cplusplus
}
#endif
