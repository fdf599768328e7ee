#include "provider/info/offers.hpp"

#include <array>

#include "engine/limits.hpp"
#include "provider/info/names.hpp"
#include "wire/version.hpp"

namespace weft::provider {
namespace {

constexpr uint32_t kProtocol = compat::kProviderSpecific | 0x574654;  // "WFT"

constexpr uint64_t kEveryOrder = FI_ORDER_STRICT | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
                                 FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

// Alternating bits mean 64 fields of one bit, so any ignore mask.
constexpr uint64_t kAnyTag = 0xaaaa'aaaa'aaaa'aaaa;

constexpr size_t kUsualObjects = 1024;

// FI_REMOTE_COMM stays even when FI_WEFT_LINKS leaves only shm, because Open MPI always asks.
constexpr uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;

constexpr Offer kReliableDatagram{
    .domain_suffix = "",
    .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |
            FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV |
            FI_RMA_EVENT | FI_FENCE | FI_NAMED_RX_CTX | FI_HMEM | kReach,
    .tx = {.op_flags = kTransmitDefaults,
           .msg_order = kEveryOrder,
           .comp_order = FI_ORDER_NONE,
           .inject_size = engine::kMaxInject,
           .size = engine::kTransmitQueue,
           .iov_limit = engine::kMaxSegments,
           .rma_iov_limit = engine::kMaxRemoteSegments},
    .rx = {.op_flags = kReceiveDefaults,
           .msg_order = kEveryOrder,
           .comp_order = FI_ORDER_NONE,
           .size = engine::kTransmitQueue,
           .iov_limit = engine::kMaxSegments},
    .endpoint = {.type = FI_EP_RDM,
                 .protocol = kProtocol,
                 .protocol_version = wire::kVersion,
                 .max_msg_size = engine::kMaxMessage,
                 .max_order_raw_size = engine::kMaxMessage,
                 .max_order_war_size = engine::kMaxOrderedRead,
                 .max_order_waw_size = engine::kMaxMessage,
                 .mem_tag_format = kAnyTag,
                 .tx_ctx_cnt = 1,
                 .rx_ctx_cnt = 1},
    .domain = {.threading = FI_THREAD_SAFE,
               .control_progress = FI_PROGRESS_AUTO,
               .data_progress = FI_PROGRESS_AUTO,
               .resource_mgmt = FI_RM_ENABLED,
               .av_type = FI_AV_UNSPEC,
               .mr_key_size = sizeof(uint64_t),
               .cq_data_size = sizeof(uint64_t),
               .cq_cnt = kUsualObjects,
               .ep_cnt = kUsualObjects,
               .tx_ctx_cnt = kUsualObjects,
               .rx_ctx_cnt = kUsualObjects,
               .max_ep_tx_ctx = engine::kMaxContexts,
               .max_ep_rx_ctx = engine::kMaxContexts,
               .cntr_cnt = kUsualObjects,
               .mr_iov_limit = engine::kMaxSegments,
               .caps = kReach,
               .max_err_data = engine::kMaxErrorText,
               .mr_cnt = size_t{1} << 20},
};

constexpr Offer connected(Offer offer) {
  offer.caps &= ~(FI_DIRECTED_RECV | FI_SOURCE | FI_NAMED_RX_CTX);
  offer.endpoint.type = FI_EP_MSG;
  offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = 1;
  return offer;
}

// fit_datagrams cuts the sizes to each interface's MTU.
constexpr Offer datagram(Offer offer) {
  offer.domain_suffix = kDatagramDomainSuffix;
  offer.caps = FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_MULTI_RECV | FI_HMEM | kReach;
  offer.tx.op_flags &= ~(FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
  offer.tx.msg_order = offer.rx.msg_order = FI_ORDER_NONE;

  offer.tx.rma_iov_limit = 0;
  offer.endpoint = {.type = FI_EP_DGRAM,
                    .protocol = FI_PROTO_UDP,
                    .max_msg_size = UINT16_MAX - 48,
                    .tx_ctx_cnt = 1,
                    .rx_ctx_cnt = 1};
  offer.domain.cq_data_size = 0;
  offer.domain.max_ep_tx_ctx = offer.domain.max_ep_rx_ctx = 1;
  return offer;
}

constexpr std::array kOffers{kReliableDatagram, connected(kReliableDatagram),
                             datagram(kReliableDatagram)};

}  // namespace

uint64_t with_implied_caps(uint64_t caps, uint64_t offered) {
  constexpr uint64_t kOneSidedDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  if ((caps & kOperations) == 0) caps |= offered & kOperations;
  if ((caps & kMessages) != 0 && (caps & (FI_SEND | FI_RECV)) == 0) caps |= FI_SEND | FI_RECV;
  if ((caps & kOneSided) != 0 && (caps & kOneSidedDirections) == 0) caps |= kOneSidedDirections;
  return caps;
}

std::span<const Offer> offers() {
  return kOffers;
}

}  // namespace weft::provider
