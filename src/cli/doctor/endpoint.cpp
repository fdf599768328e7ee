#include "cli/doctor/endpoint.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>

#include <algorithm>
#include <cstdlib>

#include "base/bytes.hpp"
#include "base/endpoint_options.hpp"
#include "base/error.hpp"

namespace weft::cli::doctor {
namespace {

void require(const char* call, ssize_t result) {
  if (result >= 0) return;
  const int code = static_cast<int>(-result);
  const char* ports = std::getenv("FI_WEFT_PORT_RANGE");
  if (code == FI_EADDRINUSE && ports != nullptr) {
    throw Error(code, fmt::format("every port of FI_WEFT_PORT_RANGE={} is in use", ports));
  }
  throw Error(code, fmt::format("{}: {}", call, fi_strerror(code)));
}

template <class Handle, class Open>
void open_into(Handle& handle, const char* call, Open open) {
  typename Handle::pointer object = nullptr;
  require(call, open(&object));
  handle.reset(object);
}

// The length of what has completed. Empty at the deadline.
std::optional<size_t> next_completion(fid_cq* queue, Time deadline) {
  fi_cq_msg_entry entry{};
  ssize_t result = 0;
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    result = fi_cq_sread(queue, &entry, 1, nullptr, static_cast<int>(std::max(left, 0ms).count()));
  } while (result == -FI_EAGAIN && Clock::now() < deadline);
  if (result == -FI_EAGAIN) return std::nullopt;
  if (fi_cq_err_entry error{}; result == -FI_EAVAIL && fi_cq_readerr(queue, &error, 0) > 0) {
    throw Error(error.err, fi_cq_strerror(queue, error.prov_errno, error.err_data, nullptr, 0));
  }
  require("fi_cq_sread", result);
  return entry.len;
}

}  // namespace

Endpoint::Endpoint(const fi_info& entry)
    : entry_(fi_dupinfo(&entry), fi_freeinfo), incoming_(64 * kKiB, '\0') {
  if (!entry_) throw std::bad_alloc();
  entry_->tx_attr->op_flags = entry.ep_attr->type == FI_EP_DGRAM ? 0 : FI_DELIVERY_COMPLETE;
  fi_av_attr table{};
  fi_cq_attr queue{.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC};
  open_into(fabric_, "fi_fabric",
            [&](auto out) { return fi_fabric(entry_->fabric_attr, out, nullptr); });
  open_into(domain_, "fi_domain",
            [&](auto out) { return fi_domain(fabric_.get(), entry_.get(), out, nullptr); });
  open_into(addresses_, "fi_av_open",
            [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); });
  open_into(endpoint_, "fi_endpoint",
            [&](auto out) { return fi_endpoint(domain_.get(), entry_.get(), out, nullptr); });
  require("fi_ep_bind", fi_ep_bind(endpoint_.get(), &addresses_->fid, 0));
  for (Owned<fid_cq>* side : {&sends_, &receives_}) {
    open_into(*side, "fi_cq_open",
              [&](auto out) { return fi_cq_open(domain_.get(), &queue, out, nullptr); });
    require("fi_ep_bind",
            fi_ep_bind(endpoint_.get(), &(*side)->fid, side == &sends_ ? FI_TRANSMIT : FI_RECV));
  }
  const bool reports_losses = true;  // an option that only Weft has
  fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, kOptionReportsLosses, &reports_losses, sizeof(bool));
  require("fi_enable", fi_enable(endpoint_.get()));
  post_receive();
}

std::string Endpoint::address() const {
  std::string name(FI_NAME_MAX, '\0');
  size_t size = name.size();
  require("fi_getname", fi_getname(&endpoint_->fid, name.data(), &size));
  return name;
}

void Endpoint::connect(const std::string& peer) {
  if (peer.size() != FI_NAME_MAX ||
      fi_av_insert(addresses_.get(), peer.data(), 1, &peer_, 0, nullptr) != 1) {
    throw Error(FI_EADDRNOTAVAIL, "the other side's address is of no use here");
  }
}

void Endpoint::send(const std::string& message, Time deadline) {
  outgoing_ = message;
  ssize_t result = 0;
  do {
    result = fi_send(endpoint_.get(), outgoing_.data(), outgoing_.size(), nullptr, peer_, nullptr);
  } while (result == -FI_EAGAIN && Clock::now() < deadline);
  require("sending", result);
  if (!next_completion(sends_.get(), deadline)) throw Error(FI_ETIMEDOUT, "no answer came in time");
}

std::optional<std::string> Endpoint::receive(Time deadline) {
  const std::optional<size_t> size = next_completion(receives_.get(), deadline);
  if (!size) return std::nullopt;
  std::string message = incoming_.substr(0, *size);
  post_receive();
  return message;
}

void Endpoint::post_receive() {
  require("fi_recv", fi_recv(endpoint_.get(), incoming_.data(), incoming_.size(), nullptr,
                             FI_ADDR_UNSPEC, nullptr));
}

const fi_info* udp_entry_at(const fi_info* list, const std::string& host) {
  while (list != nullptr &&
         (list->ep_attr->type != FI_EP_RDM || on_rdma_device(*list) || host_of(*list) != host)) {
    list = list->next;
  }
  return list;
}

}  // namespace weft::cli::doctor
