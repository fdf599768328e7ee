#include "cli/bench/discovery.hpp"

#include <fmt/core.h>

#include "base/libfabric_compat.hpp"
#include "base/parse.hpp"
#include "cli/bench/protocol.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/tcp.hpp"
#include "cli/common/test_buffer.hpp"

namespace weft::cli::bench {
namespace {

ofi::InfoPtr make_hints(const std::string& provider) {
  ofi::InfoPtr hints = open_hints(provider);
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  return hints;
}

// The first entry that has the very name in the hints: libfabric adds layered ones.
ofi::InfoPtr query_exactly(const fi_info& hints, const char* source) {
  const bool hmem = (hints.caps & FI_HMEM) != 0;
  const char* name = hints.fabric_attr->prov_name;
  ofi::InfoPtr entry = first_entry(
      find_entries(hints, source, hmem ? dmabuf_api_version() : ofi::kApiVersion), name);
  return entry && equal_ignoring_case(entry->fabric_attr->prov_name, name) ? std::move(entry)
                                                                           : nullptr;
}

// The hints grow one demand at a time, so that a refusal has a cause.
void require(const fi_info& hints, const char* lack) {
  if (!query_exactly(hints, nullptr)) throw Unavailable(lack);
}

}  // namespace

bool uses_ip(const fi_info& entry) {
  return entry.addr_format == FI_SOCKADDR || entry.addr_format == FI_SOCKADDR_IN ||
         entry.addr_format == FI_SOCKADDR_IN6;
}

std::string find_provider(const std::string& provider) {
  if (const auto entry = first_entry(find_entries(*make_hints(provider)), provider))
    return entry->fabric_attr->prov_name;
  if (provider == ofi::kWeft) weft_entries();  // for the cause
  throw Error(ENODATA, fmt::format("libfabric {} has no provider '{}' with RDM endpoints",
                                   libfabric_version(), provider));
}

ofi::InfoPtr find_entry(const std::string& provider, TestOp operation, Location location,
                        const std::string& host) {
  const ofi::InfoPtr hints = make_hints(provider);

  // Both sides poll all the time, and a provider's own thread would only compete for their CPUs.
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;

  // Tagged where there is a choice, as MPI's messages are.
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->caps = FI_TAGGED;
  if (!query_exactly(*hints, nullptr)) {
    hints->caps = FI_MSG;
    require(*hints, "no ordered messages (FI_ORDER_SAS)");
  }
  if (!is_loopback(host)) {
    hints->caps |= FI_REMOTE_COMM;
    require(*hints, "no peers on other hosts (FI_REMOTE_COMM)");
  }
  if (operation == TestOp::kFetchAdd) {
    hints->caps |= FI_ATOMIC;
    require(*hints, "no atomics (FI_ATOMIC)");
  } else if (operation != TestOp::kSend) {
    hints->caps |= FI_RMA;
    require(*hints, "no remote memory access (FI_RMA)");
  }
  if (location != Location::kMalloc && location != Location::kHost) {
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
    require(*hints, "no device memory (FI_HMEM)");
  }
  if (location == Location::kUdmabuf && provider != ofi::kWeft &&
      dmabuf_api_version() < compat::kMrDmabufVersion) {
    throw Unavailable("no FI_MR_DMABUF before libfabric 1.20");
  }
  if (operation == TestOp::kWrite) {
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    require(*hints, "no completion on delivery (FI_DELIVERY_COMPLETE)");
  }

  // Providers without IP take a source as their name, which the two workers must not share.
  ofi::InfoPtr entry = query_exactly(*hints, nullptr);
  if (entry && uses_ip(*entry)) entry = query_exactly(*hints, host.c_str());
  if (!entry) throw Unavailable("no endpoint at " + host);
  return entry;
}

}  // namespace weft::cli::bench
