#include "client/fabric/domain.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>

#include "base/endpoint_options.hpp"
#include "client/fabric/provider_choice.hpp"

namespace weft::client {
namespace {

constexpr size_t kLongestName = 256;

// A region that is bound to an endpoint needs a plain one.
bool can_scale(const fi_info& info, size_t contexts) {
  const fi_domain_attr& domain = *info.domain_attr;
  return contexts > 1 && (info.caps & FI_NAMED_RX_CTX) != 0 &&
         (domain.mr_mode & FI_MR_ENDPOINT) == 0 &&
         contexts <= std::min(domain.max_ep_tx_ctx, domain.max_ep_rx_ctx);
}

std::vector<std::byte> name_of(fid_ep& endpoint) {
  std::vector<std::byte> name(kLongestName);
  size_t size = name.size();
  check(fi_getname(&endpoint.fid, name.data(), &size), "get the endpoint's address");
  name.resize(size);
  return name;
}

// Messages are confirmed end to end, and each failure has a Status.
void keep_provider_quiet(fid_ep& endpoint) {
  const bool yes = true;
  check(fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, kOptionReportsLosses, &yes, sizeof yes),
        "set an endpoint's option");
}

void enable_with(fid_ep* side, fid_cq* queue, uint64_t directions) {
  check(fi_ep_bind(side, &queue->fid, directions), "bind a completion queue");
  check(fi_enable(side), "enable an endpoint");
}

}  // namespace

Domain::Domain(const fi_info& info, size_t contexts)
    : info_(copy_info(&info)),
      provider_(info.fabric_attr->prov_name),
      is_weft_(provider_ == kWeft),
      scalable_(can_scale(info, contexts)) {
  // As a default, delivery completion would slow messages too. Each access asks for it instead.
  info_->tx_attr->op_flags = 0;
  fabric_ = open_fid<fid_fabric>("open a fabric of " + provider_, [&](auto result) {
    return fi_fabric(info_->fabric_attr, result, nullptr);
  });
  domain_ = open_fid<fid_domain>("open a domain of " + provider_, [&](auto result) {
    return fi_domain(fabric_.get(), info_.get(), result, nullptr);
  });
  fi_av_attr table{.type = FI_AV_TABLE,
                   .rx_ctx_bits = (info.caps & FI_NAMED_RX_CTX) != 0 ? kContextBits : 0};
  addresses_ = open_fid<fid_av>("open an address vector", [&](auto result) {
    return fi_av_open(get(), &table, result, nullptr);
  });
  if (scalable_) {
    open_scalable(contexts);
  } else {
    while (endpoints_.size() < contexts) open_separate();
  }
}

fid_cq* Domain::open_queue() {
  fi_cq_attr attributes{.format = FI_CQ_FORMAT_MSG,
                        .wait_obj = is_weft_ ? FI_WAIT_UNSPEC : FI_WAIT_NONE};
  queues_.push_back(open_fid<fid_cq>("open a completion queue", [&](auto result) {
    return fi_cq_open(get(), &attributes, result, nullptr);
  }));
  return queues_.back().get();
}

void Domain::open_separate() {
  fid_cq* queue = open_queue();
  sides_.push_back(open_fid<fid_ep>("open an endpoint", [&](auto result) {
    return fi_endpoint(get(), info_.get(), result, nullptr);
  }));
  fid_ep* endpoint = sides_.back().get();
  if (is_weft_) keep_provider_quiet(*endpoint);
  check(fi_ep_bind(endpoint, &addresses_->fid, 0), "bind the address vector");
  enable_with(endpoint, queue, FI_TRANSMIT | FI_RECV);
  endpoints_.push_back({endpoint, endpoint, queue, name_of(*endpoint)});
}

void Domain::open_scalable(size_t contexts) {
  info_->ep_attr->tx_ctx_cnt = info_->ep_attr->rx_ctx_cnt = contexts;
  scalable_endpoint_ = open_fid<fid_ep>("open a scalable endpoint", [&](auto result) {
    return fi_scalable_ep(get(), info_.get(), result, nullptr);
  });
  fid_ep* whole = scalable_endpoint_.get();
  if (is_weft_) keep_provider_quiet(*whole);
  check(fi_scalable_ep_bind(whole, &addresses_->fid, 0), "bind the address vector");
  for (int index = 0; index < static_cast<int>(contexts); ++index) {
    Endpoint& endpoint = endpoints_.emplace_back();
    endpoint.queue = open_queue();
    sides_.push_back(open_fid<fid_ep>("open a transmit context", [&](auto result) {
      return fi_tx_context(whole, index, nullptr, result, nullptr);
    }));
    endpoint.transmit = sides_.back().get();
    sides_.push_back(open_fid<fid_ep>("open a receive context", [&](auto result) {
      return fi_rx_context(whole, index, nullptr, result, nullptr);
    }));
    endpoint.receive = sides_.back().get();
    enable_with(endpoint.transmit, endpoint.queue, FI_TRANSMIT);
    enable_with(endpoint.receive, endpoint.queue, FI_RECV);
  }
  check(fi_enable(whole), "enable a scalable endpoint");
  for (Endpoint& endpoint : endpoints_) endpoint.name = name_of(*whole);
}

void Domain::close_endpoints() {
  sides_.clear();
  scalable_endpoint_.reset();
}

}  // namespace weft::client
