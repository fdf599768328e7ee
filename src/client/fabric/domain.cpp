#include "client/fabric/domain.hpp"

#include <algorithm>
#include "ofi/plugin.hpp"

namespace weft::client {
namespace {

// FI_MR_ENDPOINT cannot bind a region to a scalable endpoint.
bool can_scale(const fi_info& info, size_t contexts) {
  const fi_domain_attr& domain = *info.domain_attr;
  return contexts > 1 && (info.caps & FI_NAMED_RX_CTX) != 0 &&
         (domain.mr_mode & FI_MR_ENDPOINT) == 0 &&
         contexts <= std::min(domain.max_ep_tx_ctx, domain.max_ep_rx_ctx);
}

}  // namespace

OpenDomain::OpenDomain(const fi_info& info, size_t contexts)
    : info_(ofi::copy_info(&info)),
      provider_(info.fabric_attr->prov_name),
      is_weft_(provider_ == ofi::kWeft),
      scalable_(can_scale(info, contexts)) {
  // As a default, delivery completion would slow messages too. Each access asks for it instead.
  info_->tx_attr->op_flags = 0;
  fabric_ = ofi::open_fabric(*info_);
  domain_ = ofi::open_domain(fabric_.get(), *info_);
  const int context_bits = (info.caps & FI_NAMED_RX_CTX) != 0 ? kContextBits : 0;
  av_ = ofi::open_av(get(), {.type = FI_AV_TABLE, .rx_ctx_bits = context_bits});
  if (scalable_) {
    open_scalable(contexts);
  } else {
    while (endpoints_.size() < contexts) open_separate();
  }
}

fid_cq* OpenDomain::open_cq() {
  const fi_wait_obj wait = is_weft_ ? FI_WAIT_UNSPEC : FI_WAIT_NONE;
  return cqs_.emplace_back(ofi::open_cq(get(), {.format = FI_CQ_FORMAT_MSG, .wait_obj = wait}))
      .get();
}

// Here and below, the provider need not print losses: each failed operation has a Status.
void OpenDomain::open_separate() {
  fid_cq* cq = open_cq();
  fid_ep* endpoint = sides_.emplace_back(ofi::open_endpoint(get(), *info_, av_->fid)).get();
  ofi::silence_losses(endpoint, *info_);
  ofi::bind_cq(endpoint, cq);
  ofi::enable(endpoint);
  endpoints_.push_back({endpoint, endpoint, cq, ofi::get_name(endpoint->fid)});
}

void OpenDomain::open_scalable(size_t contexts) {
  info_->ep_attr->tx_ctx_cnt = info_->ep_attr->rx_ctx_cnt = contexts;
  scalable_endpoint_ =
      ofi::open<fid_ep>("fi_scalable_ep", "open a scalable endpoint",
                        [&](auto out) { return fi_scalable_ep(get(), info_.get(), out, nullptr); });
  fid_ep* whole = scalable_endpoint_.get();
  ofi::silence_losses(whole, *info_);
  check(fi_scalable_ep_bind(whole, &av_->fid, 0), "bind the address vector");
  for (int index = 0; index < static_cast<int>(contexts); ++index) {
    fid_cq* cq = open_cq();
    const auto open_side = [&](auto call, const char* action, uint64_t direction) {
      fid_ep* side = nullptr;
      check(call(whole, index, nullptr, &side, nullptr), action);
      sides_.push_back(ofi::Fid<fid_ep>(side));
      ofi::bind_cq(side, cq, direction);
      return side;
    };
    endpoints_.push_back({open_side(fi_tx_context, "open a transmit context", FI_TRANSMIT),
                          open_side(fi_rx_context, "open a receive context", FI_RECV), cq});
    ofi::enable(endpoints_.back().transmit);
    ofi::enable(endpoints_.back().receive);
  }
  check(fi_enable(whole), "enable a scalable endpoint");
  for (TxRx& endpoint : endpoints_) endpoint.name = ofi::get_name(whole->fid);
}

void OpenDomain::close_endpoints() {
  sides_.clear();
  scalable_endpoint_.reset();
}

}  // namespace weft::client
