// Tells whether nearly all short datagrams come from one source address and port.
//
// Such a flow is worth a connected listener: Linux then finds the socket and its route in one step,
// which saves a twentieth of the latency. The other flows wait a little longer, so they must be
// rare.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/time.hpp"
#include "wire/address.hpp"

namespace weft::link::udp {

class MainFlow {
 public:
  bool wants_listener(Time now) const { return exists() && now >= next_try_; }
  void on_listener_failed(Time now) { next_try_ = now + kAfterFailure; }
  const wire::SocketAddress& source() const { return source_; }

  void on_short_datagram(const wire::SocketAddress& source) {
    if (std::memcmp(&source, &source_, source.size()) == 0) [[likely]] {
      score_ = std::min(score_ + 1, kLeastScore + 4 * kCostOfOther);
      return;
    }
    score_ -= kCostOfOther;
    if (exists()) return;
    source_ = source;
    score_ = 0;
  }

  void forget() { score_ = 0; }

 private:
  // Opening and closing a socket costs about what it saves on a quarter of this many datagrams.
  static constexpr int kLeastScore = 512;
  static constexpr int kCostOfOther = 16;
  static constexpr Duration kAfterFailure = 5s;

  bool exists() const { return score_ >= kLeastScore; }

  wire::SocketAddress source_{};
  Time next_try_{};
  int score_ = 0;
};

}  // namespace weft::link::udp
