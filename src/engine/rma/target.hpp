// The target's side of RMA and atomics. It checks every access before a byte moves, and applies
// one peer's accesses in the order sent. A refused write is still read to its end, and dropped.
#pragma once

#include <optional>

#include "engine/core/peer.hpp"
#include "engine/peers/peer_table.hpp"
#include "engine/rma/regions.hpp"

namespace weft::engine {

// The memory that an access names, or why it may not have it.
struct Clearance {
  wire::ReplyStatus status = wire::ReplyStatus::kDone;
  size_t size = 0;  // as asked for, even if refused
  size_t region_count = 0;
  std::array<const Region*, kMaxRemoteSegments> regions;
  memory::SegmentList<kMaxSegments * kMaxRemoteSegments> memory;

  bool holds() const { return status == wire::ReplyStatus::kDone; }
};

class Target;

// An access that takes more than one step, and so can outlive its region.
class LongAccess : public Exchange, public ListNode<LongAccess> {
 public:
  void abort(const Failure& /*failure*/) final { destroy(); }

 protected:
  LongAccess(Peer& peer, Target& target, const wire::AccessFrame& frame,
             const Clearance& clearance);

  Target& target_;
  const wire::AccessFrame frame_;
  Clearance clearance_;

 private:
  friend class Target;
};

class Target {
 public:
  Target(Commons& commons, Directory& directory, const RegionTable& regions)
      : commons_(commons), directory_(directory), regions_(regions) {}

  void on_write(Peer& peer, ConstBytes frame);
  void on_read(Peer& peer, ConstBytes frame);
  void on_atomic(Peer& peer, ConstBytes frame);

  // Afterwards nothing here touches the region's memory or refers to it.
  void revoke(const Region& region);

  // While the receive context is not enabled, entries for CQ data wait here.
  void keep_remote_data() {
    if (!early_data_) early_data_.emplace();
  }
  void release_remote_data();

  // The last steps, once the whole payload is here.
  void finish_write(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance);
  void finish_atomic(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                     ConstBytes operands);

 private:
  friend class LongAccess;

  struct RemoteData {
    uint64_t kind;
    size_t size;
    uint64_t data;
    PeerRef source;
  };

  void report(const RemoteData& data);
  Clearance check(const wire::AccessFrame& head, ConstBytes& frame, uint64_t rights);
  wire::ReplyStatus add_range(Clearance& clearance, const wire::RemoteRange& range,
                              uint64_t rights);
  const Region* find_region(uint64_t key);
  void apply_atomic(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                    ConstBytes operands, Bytes result);
  void report_write(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                    uint64_t kind);

  Commons& commons_;
  Directory& directory_;
  const RegionTable& regions_;
  RegionTable::Map known_regions_;
  List<LongAccess, LongAccess> in_progress_;
  std::optional<RingQueue<RemoteData>> early_data_;
};

}  // namespace weft::engine
