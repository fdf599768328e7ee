#include "cli/bench/endpoint.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>

#include "base/endpoint_options.hpp"
#include "base/padded.hpp"
#include "cli/common/tcp.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::bench {
namespace {

void require(const char* call, int result) {
  if (result != 0) throw Unavailable(fmt::format("{} failed: {}", call, fi_strerror(-result)));
}

template <class Object, class Close, class Open>
void open(std::unique_ptr<Object, Close>& handle, const char* call, Open opener) {
  Object* object = nullptr;
  require(call, opener(&object));
  handle.reset(object);
}

}  // namespace

Endpoint::Endpoint(const Opening& opening, const std::string& host)
    : choice_(opening.memory),
      info_(find_entry(opening.provider.data(), opening.operation, choice_.location, host)),
      tagged_((info_->caps & FI_TAGGED) != 0),
      yields_(opening.may_share_cpu != 0),
      // An inject has no descriptor.
      inject_size_((info_->caps & FI_HMEM) != 0 ? 0 : info_->tx_attr->inject_size) {
  fi_av_attr table{.type = info_->domain_attr->av_type, .count = 2};
  fi_cq_attr queue{.size = 1024, .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE};
  open(fabric_, "fi_fabric", [&](auto out) { return fi_fabric(info_->fabric_attr, out, nullptr); });
  open(domain_, "fi_domain",
       [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
  open(addresses_, "fi_av_open",
       [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); });
  open(queue_, "fi_cq_open",
       [&](auto out) { return fi_cq_open(domain_.get(), &queue, out, nullptr); });
  open(endpoint_, "fi_endpoint",
       [&](auto out) { return fi_endpoint(domain_.get(), info_.get(), out, nullptr); });
  require("fi_ep_bind", fi_ep_bind(endpoint_.get(), &addresses_->fid, 0));
  require("fi_ep_bind", fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV));
  const bool reports_losses = true;  // an option that only Weft has
  fi_setopt(&endpoint_->fid, FI_OPT_ENDPOINT, kOptionReportsLosses, &reports_losses, sizeof(bool));
  require("fi_enable", fi_enable(endpoint_.get()));

  // Before the peer hears of it, so that nothing is ever sent through another interface.
  if (uses_ip(*info_)) {
    const std::string bound = numeric_address(load<sockaddr_storage>(address().data())).host;
    if (bound != host) throw Unavailable(fmt::format("it binds to {}, not {}", bound, host));
  }
  if (size_t count = 0; opening.operation == Operation::kFetchAdd &&
                        fi_fetch_atomicvalid(endpoint_.get(), FI_UINT64, FI_SUM, &count) != 0) {
    throw Unavailable("no fetching FI_SUM on FI_UINT64");
  }
}

FabricAddress Endpoint::address() const {
  FabricAddress name{};
  size_t size = name.size() - 1;
  require("fi_getname", fi_getname(&endpoint_->fid, name.data(), &size));
  return name;
}

void Endpoint::connect(const FabricAddress& peer) {
  alignas(sockaddr_storage) FabricAddress name = peer;
  name.back() = '\0';  // some addresses are strings
  const int inserted = fi_av_insert(addresses_.get(), name.data(), 1, &peer_, 0, nullptr);
  if (inserted != 1) fail("fi_av_insert", inserted < 0 ? inserted : -FI_EADDRNOTAVAIL);
}

const ChosenBuffer& Endpoint::allocate(size_t size, const Test& test) {
  if (const size_t most = info_->ep_attr->max_msg_size; test.size > most) {
    throw Unavailable("no operations above " + format_size(most));
  }
  if (const size_t most = info_->rx_attr->size; test.window() > most) {
    throw Unavailable(fmt::format("no more than {} posted receives", most));
  }
  region_.reset();
  descriptor_ = nullptr;
  memory_.reset();
  memory_ = std::make_unique<ChosenBuffer>(choice_, size);

  const int mode = info_->domain_attr->mr_mode;
  const bool one_sided = test.operation != Operation::kSend;
  const bool hmem = (info_->caps & FI_HMEM) != 0;
  if (one_sided || hmem || (mode & FI_MR_LOCAL) != 0) {
    const uint64_t access =
        FI_SEND | FI_RECV | (one_sided ? FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE : 0);
    const bool as_dmabuf = choice_.location == Location::kUdmabuf;
    const auto dmabuf = as_dmabuf ? memory_->export_dmabuf() : memory::device::Dmabuf{};
    open(region_, "fi_mr_regattr", [&](auto out) {
      return memory_->register_with(
          {domain_.get(), hmem, access, next_key_++, as_dmabuf ? &dmabuf : nullptr}, out);
    });
    if ((mode & FI_MR_ENDPOINT) != 0) {
      require("fi_mr_bind", fi_mr_bind(region_.get(), &endpoint_->fid, 0));
      require("fi_mr_enable", fi_mr_enable(region_.get()));
    }
    descriptor_ = fi_mr_desc(region_.get());
  }
  return *memory_;
}

RemoteMemory Endpoint::remote_memory() const {
  if (!region_) return {};
  const bool virtual_addresses = (info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  return {virtual_addresses ? reinterpret_cast<uintptr_t>(memory_->data()) : 0,
          fi_mr_key(region_.get())};
}

void Endpoint::fail(const char* action, ssize_t result) {
  const int code = static_cast<int>(result < 0 ? -result : result);
  throw Error(code, fmt::format("{} failed: {}", action, fi_strerror(code)));
}

void Endpoint::fail_completion(ssize_t result) {
  Padded<fi_cq_err_entry> error;
  if (result == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &error.known, 0) > 0) {
    fail("an operation", error.known.err);
  }
  fail("fi_cq_read", result);
}

}  // namespace weft::cli::bench
