// A process's libfabric objects: one domain, whose endpoints share an address vector and a queue.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

enum { kPatienceMilliseconds = 20000 };

typedef struct {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* addresses;
  struct fid_cq* queue;
} Node;

// `port` may be null. With FI_WAIT_NONE the queue can only be polled.
Node open_node(const char* provider, const char* host, const char* port, enum fi_wait_obj wait);
struct fid_ep* open_endpoint(const Node* node);

// Its endpoints must be closed.
void close_node(const Node* node);
