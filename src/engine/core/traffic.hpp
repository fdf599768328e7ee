// For `weft top` and FI_WEFT_STATS.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "link/link.hpp"
#include "stats/snapshot.hpp"

namespace weft::engine {

struct Traffic {
  std::string_view link;  // of the last connection; empty if there was none
  TransferCount sent;
  TransferCount received;
  uint64_t retransmitted_bytes = 0;  // on connections that have ended

  void add(const link::ChannelStats& channel) {
    retransmitted_bytes += channel.retransmitted_bytes;
    if (!channel.link.empty()) link = channel.link;
  }
};

// Adding allocates nothing.
class TrafficByLink {
 public:
  void add(const Traffic& traffic) {
    if (traffic.link.empty()) return;
    const auto sum = std::find_if(sums_.begin(), sums_.end(), [&](const Traffic& one) {
      return one.link.empty() || one.link == traffic.link;
    });
    if (sum == sums_.end()) return;
    sum->link = traffic.link;
    sum->sent += traffic.sent;
    sum->received += traffic.received;
    sum->retransmitted_bytes += traffic.retransmitted_bytes;
  }

  // Unused entries have no link.
  const auto& sums() const { return sums_; }

 private:
  std::array<Traffic, 6> sums_{};
};

}  // namespace weft::engine
