#include "node.h"

#include <string.h>

#include "support.h"

Node open_node(const char* provider, const char* host, const char* port, enum fi_wait_obj wait) {
  struct fi_info* hints = fi_allocinfo();
  check(hints != NULL ? 0 : -FI_ENOMEM, "fi_allocinfo");
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = strdup(provider);
  Node node = {0};
  check(fi_getinfo(FI_VERSION(1, 17), host, port, FI_SOURCE, hints, &node.info), "fi_getinfo");
  fi_freeinfo(hints);
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = wait};
  check(fi_fabric(node.info->fabric_attr, &node.fabric, NULL), "fi_fabric");
  check(fi_domain(node.fabric, node.info, &node.domain, NULL), "fi_domain");
  check(fi_av_open(node.domain, &av_attr, &node.addresses, NULL), "fi_av_open");
  check(fi_cq_open(node.domain, &cq_attr, &node.queue, NULL), "fi_cq_open");
  return node;
}

struct fid_ep* open_endpoint(const Node* node) {
  struct fid_ep* endpoint = NULL;
  check(fi_endpoint(node->domain, node->info, &endpoint, NULL), "fi_endpoint");
  check(fi_ep_bind(endpoint, &node->addresses->fid, 0), "fi_ep_bind");
  check(fi_ep_bind(endpoint, &node->queue->fid, FI_SEND | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint), "fi_enable");
  return endpoint;
}

void close_node(const Node* node) {
  check(fi_close(&node->queue->fid), "closing the queue");
  check(fi_close(&node->addresses->fid), "closing the address vector");
  check(fi_close(&node->domain->fid), "closing the domain");
  check(fi_close(&node->fabric->fid), "closing the fabric");
  fi_freeinfo(node->info);
}
