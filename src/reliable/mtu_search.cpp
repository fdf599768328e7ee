#include "reliable/mtu_search.hpp"

#include <algorithm>

namespace weft::reliable {
namespace {

constexpr int kFailuresToReject = 4;
constexpr int kLossesToRestart = 8;
constexpr int kPrecision = 8;
constexpr Duration kRaiseInterval = 30s;  // before looking whether the route has grown

}  // namespace

MtuSearch::MtuSearch(size_t ceiling)
    : ceiling_(static_cast<uint16_t>(ceiling)), bad_(static_cast<uint16_t>(ceiling + 1)) {}

size_t MtuSearch::candidate() const {
  return bad_ > ceiling_ ? ceiling_ : (good_ + bad_) / 2;
}

void MtuSearch::on_probe_sent(wire::PathId path, uint32_t number, Time retry) {
  probe_path_ = path;
  probe_number_ = number;
  next_probe_ = retry;
}

void MtuSearch::on_path_ack(const wire::PathAck& path_ack, Time now) {
  if (path_ack.path != probe_path_ || static_cast<int32_t>(path_ack.number - probe_number_) < 0)
    return;
  probe_path_ = wire::PathId::kNone;
  next_probe_ = now;
  const bool arrived = path_ack.padded == probe_number_;
  if (!arrived && ++failures_ < kFailuresToReject) return;
  (arrived ? good_ : bad_) = static_cast<uint16_t>(candidate());
  failures_ = 0;
  if (bad_ - good_ <= kPrecision) {
    bad_ = ceiling_ + 1;
    next_probe_ = now + kRaiseInterval;
  }
}

void MtuSearch::on_lost(size_t datagram_size, bool swamped) {
  if (datagram_size <= wire::kMinDatagram || datagram_size > good_) return;
  const auto size = static_cast<uint16_t>(datagram_size);
  smallest_lost_ = losses_ == 0 ? size : std::min(smallest_lost_, size);
  if (++losses_ < (swamped ? 3 : 1) * kLossesToRestart) return;
  const bool safe_size_fails = smallest_lost_ <= wire::kSafeDatagram;
  *this = MtuSearch(ceiling_);
  if (safe_size_fails) good_ = wire::kMinDatagram;
}

}  // namespace weft::reliable
