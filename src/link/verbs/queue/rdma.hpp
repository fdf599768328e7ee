// RDMA reads and writes of the caller's memory, and the buffers exposed to the peer's.
//
// A copy waits on its channel until the queue pair is ready and the context has a free slot, and
// then has one work request posted at a time. Its end is reported to the engine from `serve`.
// Nothing takes a request back from the device, so an exposed buffer or a copy is stopped by
// deregistering its memory. Other copies that shared the registration then fail, and travel as
// frames.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <utility>

#include "base/list.hpp"
#include "link/link.hpp"
#include "link/verbs/queue/datagram_qp.hpp"

namespace weft::link::verbs {

// What one context has done beyond reliable::Statistics. docs/internals/verbs.md explains them.
struct VerbsStats {
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  uint64_t failed_copies = 0;
  uint64_t not_ready = 0;
  uint64_t pairs_made = 0;
  uint64_t pairs_evicted = 0;
};

inline constexpr size_t kMostCopiesPerChannel = 16;

// The queue pair of a channel's copies.
class RdmaPath {
 public:
  enum class Readiness : uint8_t { kReady, kSoon, kNot };

  // After kSoon the channel is served again once that may have changed.
  virtual Readiness prepare_to_copy() = 0;
  virtual int post(const RdmaRequest& request) = 0;  // returns 0 or an errno
  virtual void on_copy_error(const ibv_wc& /*completion*/) {}
  virtual void serve_soon() = 0;

 protected:
  ~RdmaPath() = default;
};

class RdmaQueue;

struct RdmaOp {
  uint32_t ticket;
  bool write;
  wire::RemoteBuffer remote;  // `remote` and `local` are what is left to copy
  ConstBytes local;
  PinnedRange pin;
  bool done = false;
};
using RdmaOps = std::list<RdmaOp>;

// The posted RDMA work requests of all channels of one context.
class RdmaSlots {
 public:
  RdmaSlots(VerbsDevice& device, VerbsStats& statistics)
      : device_(device), statistics_(statistics) {}

  void on_completion(const ibv_wc& completion);

 private:
  friend RdmaQueue;

  struct Slot {
    bool taken = false;
    uint32_t generation = 0;     // tells this request from earlier ones in the slot
    RdmaQueue* owner = nullptr;  // null once its channel has ended
    RdmaOps::iterator op;
    HandleRef handle;  // for as long as the device may use it
  };

  Slot* find_free();
  void release(Slot& slot);

  VerbsDevice& device_;
  VerbsStats& statistics_;
  std::array<Slot, kMostCopies> slots_;
  List<RdmaQueue> waiting_;  // for a slot
};

// One channel's exposed buffers and RDMA operations. Destroying it stops them all silently.
class RdmaQueue : public ListNode<> {
 public:
  RdmaQueue(RdmaSlots& slots, RdmaPath& path, HandleRef handle)
      : slots_(slots), path_(path), handle_(std::move(handle)) {}
  ~RdmaQueue();

  wire::RemoteBuffer expose_buffer(ConstBytes memory, CopyRole role, memory::RegionId region);
  void unexpose_buffer(const wire::RemoteBuffer& buffer);
  bool has_exposed() const { return !exposed_.empty(); }
  void revoke();

  CopyStatus start(bool write, const wire::RemoteBuffer& remote, ConstBytes local, uint32_t ticket,
                   memory::RegionId region);
  bool copying() const { return !queued_.empty() || !posted_.empty(); }

  void advance();

  // Fails the posted operations, which never complete once their queue pair is destroyed.
  void fail_posted();

  bool has_finished() const { return !ended_.empty(); }

  // The ticket of a copy that has ended, and whether it is done. Requires has_finished.
  std::pair<uint32_t, bool> take_finished();

 private:
  friend RdmaSlots;

  size_t next_size(const RdmaOp& op) const;
  void on_completion(RdmaOps::iterator op, bool done);
  void finish(RdmaOps& from, RdmaOps::iterator op, bool done);

  RdmaSlots& slots_;
  RdmaPath& path_;
  HandleRef handle_;
  std::multimap<std::pair<uint64_t, uint64_t>, PinnedRange> exposed_;  // by address and key
  RdmaOps queued_;
  RdmaOps posted_;
  RdmaOps ended_;
};

}  // namespace weft::link::verbs
