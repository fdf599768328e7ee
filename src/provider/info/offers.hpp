// What Weft offers, one row for each endpoint type.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace weft::provider {

inline constexpr size_t kMaxAuthKey = 256;
inline constexpr size_t kMaxConnectionData = 256;

// What op_flags may hold.
inline constexpr uint64_t kTransmitDefaults = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE |
                                              FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE |
                                              FI_MATCH_COMPLETE;
inline constexpr uint64_t kReceiveDefaults = FI_COMPLETION | FI_MULTI_RECV;

inline constexpr uint64_t kMessages = FI_MSG | FI_TAGGED;
inline constexpr uint64_t kOneSided = FI_RMA | FI_ATOMIC;
inline constexpr uint64_t kOperations = kMessages | kOneSided;

// No operation means all that are `offered`, and no direction means every direction.
uint64_t with_implied_caps(uint64_t caps, uint64_t offered = kOperations);

inline constexpr std::string_view kDatagramDomainSuffix = "-dgrm";
inline constexpr std::string_view kRdmaDomainSuffix = "-rdm";  // if the offer has no suffix

// For callers that offer FI_MSG_PREFIX. UDP needs none, so it is the size that RDMA devices need.
inline constexpr size_t kDatagramPrefix = 40;

// In the attributes, a set of bits is all that may be asked for, a size is a limit, and an
// enumerator is the default. The exceptions are the counts of objects and the receive queue's size,
// which only memory limits: they are what to report unless the caller asks for more.
struct Offer {
  std::string_view domain_suffix;  // follows the interface's name
  uint64_t caps;
  fi_tx_attr tx;
  fi_rx_attr rx;
  fi_ep_attr endpoint;
  fi_domain_attr domain;
};

// In the order that fi_getinfo lists them.
std::span<const Offer> offers();

}  // namespace weft::provider
