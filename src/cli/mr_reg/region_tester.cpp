#include "cli/mr_reg/region_tester.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <sched.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "base/padded.hpp"
#include "base/parse.hpp"
#include "base/time.hpp"
#include "cli/common/installation.hpp"

namespace weft::cli::mr_reg {
namespace {

constexpr Duration kStepPatience = 10s;
constexpr size_t kLongestTransfer = 4 * kMiB;

void demand(const char* call, ssize_t result) {
  if (result >= 0) return;
  const auto code = static_cast<int>(-result);
  throw Error(code, fmt::format("{} failed: {}", call, fi_strerror(code)));
}

template <class Object, class Open>
void open_into(Owned<Object>& handle, const char* call, Open opener) {
  Object* object = nullptr;
  demand(call, opener(&object));
  handle.reset(object);
}

// Repeats `attempt` while it gives -FI_EAGAIN.
template <class Attempt>
ssize_t persist(const char* action, Attempt attempt) {
  const Time deadline = Clock::now() + kStepPatience;
  for (; Clock::now() < deadline; sched_yield()) {
    if (const ssize_t result = attempt(); result != -FI_EAGAIN) return result;
  }
  throw Error(ETIMEDOUT, fmt::format("{} did not finish within 10 s", action));
}

// Each byte depends on its place, with a period that no chunk size shares.
void make_pattern(Bytes bytes, size_t offset, size_t seed) {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(offset++ % 251 + seed);
}

void expect_same(ConstBytes found, ConstBytes expected, size_t offset, const char* step) {
  const auto wrong = std::mismatch(found.begin(), found.end(), expected.begin()).first;
  if (wrong == found.end()) return;
  throw Error(EBADMSG, fmt::format("byte {} is wrong after an RMA {}",
                                   offset + static_cast<size_t>(wrong - found.begin()), step));
}

}  // namespace

// Adds one demand at a time, so that a refusal has a cause.
InfoList Session::find(const Wish& wish) {
  const InfoList hints = open_hints(wish.provider);
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                FI_MR_ENDPOINT | FI_MR_HMEM;
  const auto query = [&] {
    const InfoList list = find_entries(*hints, nullptr, dmabuf_api_version());
    const fi_info* chosen = nullptr;
    for (const fi_info* entry : entries_of(list)) {
      if (!wish.domain.empty() && wish.domain != entry->domain_attr->name) continue;
      // The provider itself comes before one that is layered on it.
      const bool itself = equal_ignoring_case(entry->fabric_attr->prov_name, wish.provider);
      if (chosen == nullptr || itself) chosen = entry;
      if (itself) break;
    }
    return InfoList(chosen != nullptr ? fi_dupinfo(chosen) : nullptr, fi_freeinfo);
  };
  const auto lack = [&](const std::string& what) {
    return Error(ENODATA, fmt::format("provider '{}' of libfabric {} {}", wish.provider,
                                      libfabric_version(), what));
  };
  if (!query()) {
    if (wish.provider == kWeftProvider) weft_entries();  // throws, if the cause is with Weft
    throw lack(wish.domain.empty() ? "is not available"
                                   : "is not available, or has no domain '" + wish.domain + "'");
  }
  hints->ep_attr->type = wish.type;
  hints->caps = FI_MSG | FI_RMA;
  InfoList plain = query();
  if (!plain)
    throw lack(fmt::format("has no {} endpoint with RMA", wish.type == FI_EP_RDM ? "RDM" : "MSG"));
  if (wish.location == Location::kMalloc) return plain;
  hints->caps |= FI_HMEM;
  if (InfoList capable = query()) return capable;
  if (wish.location == Location::kHost || wish.location == Location::kUdmabuf) return plain;
  throw lack("does not offer device memory (FI_HMEM)");
}

Session::Session(const Wish& wish) : info_(find(wish)) {
  fi_eq_attr events{.wait_obj = FI_WAIT_UNSPEC};
  fi_av_attr table{.type = info_->domain_attr->av_type, .count = 2};
  fi_cq_attr queue{.size = 64, .format = FI_CQ_FORMAT_CONTEXT};
  const bool connected = wish.type == FI_EP_MSG;
  open_into(fabric_, "fi_fabric",
            [&](auto out) { return fi_fabric(info_->fabric_attr, out, nullptr); });
  open_into(domain_, "fi_domain",
            [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
  open_into(queue_, "fi_cq_open",
            [&](auto out) { return fi_cq_open(domain_.get(), &queue, out, nullptr); });
  if (connected) {
    open_into(events_, "fi_eq_open",
              [&](auto out) { return fi_eq_open(fabric_.get(), &events, out, nullptr); });
  } else {
    open_into(addresses_, "fi_av_open",
              [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); });
  }
  if (wish.with_peer && connected) {
    connect();
  } else {
    target_ = open_endpoint(*info_);
    if (wish.with_peer) introduce();
  }
}

Owned<fid_ep> Session::open_endpoint(fi_info& info) {
  Owned<fid_ep> endpoint;
  open_into(endpoint, "fi_endpoint",
            [&](auto out) { return fi_endpoint(domain_.get(), &info, out, nullptr); });
  demand("fi_ep_bind", fi_ep_bind(endpoint.get(), events_ ? &events_->fid : &addresses_->fid, 0));
  demand("fi_ep_bind", fi_ep_bind(endpoint.get(), &queue_->fid, FI_TRANSMIT | FI_RECV));
  demand("fi_enable", fi_enable(endpoint.get()));
  return endpoint;
}

void Session::introduce() {
  peer_ = open_endpoint(*info_);
  // Some providers answer only those whom they know.
  for (fid_ep* endpoint : {peer_.get(), target_.get()}) {
    alignas(uint64_t) std::array<char, 256> name{};
    size_t size = name.size() - 1;
    demand("fi_getname", fi_getname(&endpoint->fid, name.data(), &size));
    const int count = fi_av_insert(addresses_.get(), name.data(), 1, &target_address_, 0, nullptr);
    demand("fi_av_insert", count == 0 ? -FI_EADDRNOTAVAIL : count);
  }
}

void Session::connect() {
  open_into(listener_, "fi_passive_ep",
            [&](auto out) { return fi_passive_ep(fabric_.get(), info_.get(), out, nullptr); });
  demand("fi_pep_bind", fi_pep_bind(listener_.get(), &events_->fid, 0));
  demand("fi_listen", fi_listen(listener_.get()));
  alignas(uint64_t) std::array<char, 256> name{};
  size_t size = name.size() - 1;
  demand("fi_getname", fi_getname(&listener_->fid, name.data(), &size));
  peer_ = open_endpoint(*info_);
  demand("fi_connect", fi_connect(peer_.get(), name.data(), nullptr, 0));
  target_ = open_endpoint(*await_event(FI_CONNREQ));
  demand("fi_accept", fi_accept(target_.get(), nullptr, 0));
  await_event(FI_CONNECTED);
  await_event(FI_CONNECTED);
}

InfoList Session::await_event(uint32_t wanted) {
  alignas(fi_eq_cm_entry) std::array<std::byte, 512> room{};
  uint32_t event = 0;
  const ssize_t result = persist("connecting", [&] {
    fi_cq_read(queue_.get(), nullptr, 0);
    return fi_eq_read(events_.get(), &event, room.data(), room.size(), 0);
  });
  fi_eq_err_entry error{};
  if (result == -FI_EAVAIL && fi_eq_readerr(events_.get(), &error, 0) > 0) {
    demand("connecting", -error.err);
  }
  demand("connecting", result >= 0 && event != wanted ? -FI_ECONNABORTED : result);
  const std::byte* request = room.data() + offsetof(fi_eq_cm_entry, info);
  return {event == FI_CONNREQ ? static_cast<fi_info*>(load<void*>(request)) : nullptr, fi_freeinfo};
}

Owned<fid_mr> Session::register_for(fid_ep& endpoint, const ChosenBuffer& buffer, uint64_t access,
                                    const memory::device::Dmabuf* dmabuf) {
  Owned<fid_mr> region;
  open_into(
      region, dmabuf != nullptr ? "fi_mr_regattr with FI_MR_DMABUF" : "fi_mr_regattr",
      [&](auto out) {
        return buffer.register_with({domain_.get(), has_hmem(), access, next_key_++, dmabuf}, out);
      });
  if ((info_->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0) {
    demand("fi_mr_bind", fi_mr_bind(region.get(), &endpoint.fid, 0));
    demand("fi_mr_enable", fi_mr_enable(region.get()));
  }
  return region;
}

Owned<fid_mr> Session::expose(const ChosenBuffer& buffer, const memory::device::Dmabuf* dmabuf) {
  return register_for(*target_, buffer, FI_REMOTE_READ | FI_REMOTE_WRITE, dmabuf);
}

void Session::transfer(bool write, iovec local, uint64_t address, uint64_t key) {
  const char* action = write ? "an RMA write" : "an RMA read";
  void* descriptor = fi_mr_desc(peer_region_.get());
  const fi_rma_iov remote{address, local.iov_len, key};
  const fi_msg_rma message{&local, &descriptor, 1, target_address_, &remote, 1, &context_, 0};
  demand(action, persist(action, [&] {
           fi_cq_read(queue_.get(), nullptr, 0);
           return write ? fi_writemsg(peer_.get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                        : fi_readmsg(peer_.get(), &message, FI_COMPLETION);
         }));
  fi_cq_entry entry{};
  const ssize_t result = persist(action, [&] { return fi_cq_read(queue_.get(), &entry, 1); });
  Padded<fi_cq_err_entry> error;
  if (result == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &error.known, 0) > 0) {
    demand(action, -std::abs(error.known.err));
  }
  demand(action, result);
}

void Session::verify(const ChosenBuffer& buffer, fid_mr& region) {
  const size_t step = std::min({buffer.size(), kLongestTransfer, info_->ep_attr->max_msg_size});
  if (!peer_buffer_) {
    peer_buffer_ = std::make_unique<ChosenBuffer>(MemoryChoice{}, step);
    peer_region_ = register_for(*peer_, *peer_buffer_, FI_READ | FI_WRITE, nullptr);
  }
  const bool virtual_addresses = (info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  const uint64_t start = virtual_addresses ? reinterpret_cast<uintptr_t>(buffer.data()) : 0;
  const uint64_t key = fi_mr_key(&region);
  std::vector<std::byte> own;
  for (size_t offset = 0; offset < buffer.size(); offset += step) {
    own.resize(std::min(step, buffer.size() - offset));
    const Bytes peers(peer_buffer_->data(), own.size());
    make_pattern(own, offset, 1);
    make_pattern(peers, offset, 2);
    buffer.write(offset, own);
    transfer(false, {peers.data(), peers.size()}, start + offset, key);
    expect_same(peers, own, offset, "read");

    make_pattern(peers, offset, 3);
    transfer(true, {peers.data(), peers.size()}, start + offset, key);
    buffer.read(offset, own);
    expect_same(own, peers, offset, "write");
  }
}

}  // namespace weft::cli::mr_reg
