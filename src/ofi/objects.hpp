// Opens libfabric's objects, on any provider. Every failure throws CallError.
#pragma once

#include <rdma/fi_endpoint.h>

#include "ofi/info.hpp"

namespace weft::ofi {

Fid<fid_fabric> open_fabric(fi_info& entry);
Fid<fid_domain> open_domain(fid_fabric* fabric, fi_info& entry);
Fid<fid_av> open_av(fid_domain* domain, fi_av_attr attributes);
Fid<fid_cq> open_cq(fid_domain* domain, fi_cq_attr attributes);

// The endpoint is bound to `av_or_eq`, and still needs a CQ and `enable`.
Fid<fid_ep> open_endpoint(fid_domain* domain, fi_info& entry, fid& av_or_eq);
void bind_cq(fid_ep* endpoint, fid_cq* cq, uint64_t flags = FI_TRANSMIT | FI_RECV);
void enable(fid_ep* endpoint);

// If the provider is Weft, keeps it from printing lost messages. Call it before `enable`.
void silence_losses(fid_ep* endpoint, const fi_info& entry);

// For FI_MR_ENDPOINT: binds the region and enables it.
void bind_region(fid_mr* region, fid_ep* endpoint);

std::vector<std::byte> get_name(fid& endpoint);
fi_addr_t insert_address(fid_av* av, const void* name);

// All that a program with one CQ needs. Its endpoints and regions must be closed first.
struct Resources {
  Resources(InfoPtr entry, const fi_av_attr& av_attr, const fi_cq_attr& cq_attr);

  // The endpoint is enabled. With `quiet`, see silence_losses.
  Fid<fid_ep> open_endpoint(bool quiet = false) const;

  InfoPtr info;
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  Fid<fid_av> av;
  Fid<fid_cq> cq;
};

}  // namespace weft::ofi
