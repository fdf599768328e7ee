#include "node.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ofi/objects.hpp"

namespace ofi = weft::ofi;

namespace {

[[noreturn]] void exit_with(const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.what());
  std::exit(1);
}

Node open_with(const ofi::InfoPtr& hints, const ofi::InfoQuery& query, const fi_cq_attr& cq) {
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  auto* resources =
      new ofi::Resources(ofi::get_info(hints.get(), query), {.type = FI_AV_TABLE}, cq);
  return {resources, resources->av.get(), resources->cq.get()};
}

}  // namespace

Node open_node(const char* provider, const char* host, const char* port, fi_wait_obj wait) try {
  const ofi::InfoPtr hints = ofi::make_hints(provider);
  hints->caps = FI_MSG;
  return open_with(hints, {host, port, FI_SOURCE},
                   {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = wait});
} catch (const std::exception& error) {
  exit_with(error);
}

Node open_tagged_node(const char* provider, const char* domain) try {
  const ofi::InfoPtr hints = ofi::make_hints(provider);
  hints->caps = FI_TAGGED;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->name = strdup(domain);
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  return open_with(hints, {}, {.format = FI_CQ_FORMAT_TAGGED});
} catch (const std::exception& error) {
  exit_with(error);
}

fid_ep* open_endpoint(const Node* node) try {
  return static_cast<ofi::Resources*>(node->resources)->open_endpoint().release();
} catch (const std::exception& error) {
  exit_with(error);
}

void close_node(const Node* node) try {
  const std::unique_ptr<ofi::Resources> all(static_cast<ofi::Resources*>(node->resources));
  ofi::close_all(all->cq, all->av, all->domain, all->fabric);
} catch (const std::exception& error) {
  exit_with(error);
}
