// The target's side of RMA and atomics. It checks every access before a byte moves, and applies
// one peer's accesses in the order sent. A refused write is still read to its end, and dropped.
//
// A peer that asks is granted one-sided access to a region that the device keeps registered, unless
// a counter would miss those accesses.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "engine/core/peer.hpp"
#include "engine/peers/peer_table.hpp"
#include "engine/rma/regions.hpp"

namespace weft::engine {

// The memory that a request names, or the reason that it is refused.
struct CheckedRange {
  wire::ReplyStatus status = wire::ReplyStatus::kDone;
  size_t size = 0;  // as asked for, even if refused
  size_t region_count = 0;
  std::array<const RmaRegion*, kMaxRemoteSegments> regions;
  memory::SegmentList<kMaxListPieces> memory;
  static_assert(kMaxListPieces >= kMaxSegments * kMaxRemoteSegments);

  bool allowed() const { return status == wire::ReplyStatus::kDone; }
  memory::RegionId region_id() const {
    return allowed() && region_count == 1 ? regions[0]->id : memory::RegionId::kNone;
  }
};

class RmaTarget;

// An RMA or atomic that takes more than one step, and so can outlive its region.
class LongRma : public Transfer, public ListNode<LongRma> {
 public:
  void abort(const Failure& /*failure*/) final { destroy(); }

 protected:
  LongRma(Peer& peer, RmaTarget& target, const wire::AccessFrame& frame,
          const CheckedRange& checked);

  RmaTarget& target_;
  const wire::AccessFrame frame_;
  CheckedRange checked_;

 private:
  friend class RmaTarget;

  std::vector<std::byte> message_;  // the frame that waits for this write, if any
};

class RmaTarget {
 public:
  using Deliver = std::function<void(Peer&, ConstBytes message_frame)>;

  RmaTarget(WorkerState& shared, PeerTable& peers, const RegionTable& regions, Deliver deliver)
      : shared_(shared), peers_(peers), regions_(regions), deliver_(std::move(deliver)) {}

  void on_write(Peer& peer, ConstBytes frame);
  void on_read(Peer& peer, ConstBytes frame);
  void on_atomic(Peer& peer, ConstBytes frame);

  // Delivers it once the peer's writes have ended. If they are aborted, it is dropped with them.
  void on_message_after_writes(Peer& peer, ConstBytes frame);

  // Afterwards nothing here touches the region's memory or refers to it.
  void revoke(const RmaRegion& region);

  // While the receive context is not enabled, entries for CQ data wait here.
  void keep_remote_data() {
    if (!early_data_) early_data_.emplace();
    grants_access_ = false;  // the context may come back with a counter
  }
  void release_remote_data();

  // Once the whole payload is here.
  LongRma* beside(const LongRma& access, bool later) const {
    return later ? in_progress_.after(access) : in_progress_.before(access);
  }
  void on_landed(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked);
  void pass_on_message(LongRma& finished);
  void deliver_copied_message(LongRma& write);
  void finish_atomic(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked,
                     ConstBytes operands);

 private:
  friend class LongRma;

  struct RemoteData {
    uint64_t kind;
    size_t size;
    uint64_t data;
    PeerRef source;
  };

  void finish_write(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked);
  LongRma* last_write(const Peer& peer, LongRma* from) const;
  void report(const RemoteData& data);
  CheckedRange check(const wire::AccessFrame& head, ConstBytes& frame, uint64_t rights);
  wire::ReplyStatus add_range(CheckedRange& checked, const wire::RemoteRange& range,
                              uint64_t rights);
  void grant(Peer& peer, const CheckedRange& checked, uint64_t right);
  void tell_grantees(uint64_t key) noexcept;
  const RmaRegion* find_region(uint64_t key);
  void apply_atomic(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked,
                    ConstBytes operands, Bytes result);
  void report_write(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked,
                    uint64_t kind);

  WorkerState& shared_;
  PeerTable& peers_;
  const RegionTable& regions_;
  Deliver deliver_;
  RegionTable::Map known_regions_;
  List<LongRma, LongRma> in_progress_;
  std::optional<RingQueue<RemoteData>> early_data_;
  std::set<uint64_t> granted_keys_;
  bool grants_access_ = true;
};

}  // namespace weft::engine
