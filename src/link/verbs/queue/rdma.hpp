// RDMA reads and writes of the caller's memory, and the windows that let a peer make them.
//
// A copy waits on its channel until the queue pair is ready and the context has a free slot, and
// then has one request with the device at a time. Its end is told to the host from `serve`.
// Nothing takes a request back from the device, so a window or a copy is stopped by deregistering
// its memory. Other copies that shared the registration then fail, and travel as frames.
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
#include "link/verbs/statistics.hpp"

namespace weft::link::verbs {

// One channel's requests with the device.
inline constexpr size_t kMostCopiesPerChannel = 16;

// The queue pair that a channel's copies use.
class CopyPath {
 public:
  enum class Readiness : uint8_t { kReady, kSoon, kNot };

  // After kSoon the channel is served again when there is news.
  virtual Readiness prepare_to_copy() = 0;
  virtual int post(const CopyRequest& request) = 0;  // returns 0 or an errno
  virtual void on_copy_error(const ibv_wc& /*completion*/) {}
  virtual void serve_soon() = 0;

 protected:
  ~CopyPath() = default;
};

class Copies;

struct Transfer {
  uint32_t ticket;
  bool write;
  wire::RemoteBuffer remote;  // these two are what is left
  ConstBytes local;
  Pin pin;
  bool done = false;
};
using Transfers = std::list<Transfer>;

// The requests that all channels of one context have with the device.
class CopySlots {
 public:
  CopySlots(Device& device, Statistics& statistics) : device_(device), statistics_(statistics) {}

  void on_completion(const ibv_wc& completion);

 private:
  friend Copies;

  struct Slot {
    bool taken = false;
    uint32_t turn = 0;        // tells this request from earlier ones in the slot
    Copies* owner = nullptr;  // null once its channel has ended
    Transfers::iterator transfer;
    HandleRef handle;  // for as long as the device may use it
  };

  Slot* find_free();
  void release(Slot& slot);

  Device& device_;
  Statistics& statistics_;
  std::array<Slot, kMostCopies> slots_;
  List<Copies> waiting_;  // for a slot
};

// One channel's windows and copies. Destroying it stops them all, and tells the host nothing.
class Copies : public ListNode<> {
 public:
  Copies(CopySlots& slots, CopyPath& path, HandleRef handle)
      : slots_(slots), path_(path), handle_(std::move(handle)) {}
  ~Copies();

  wire::RemoteBuffer expose_buffer(ConstBytes memory, CopyRole role);
  void unexpose_buffer(const wire::RemoteBuffer& window);
  bool has_windows() const { return !windows_.empty(); }
  void revoke();

  CopyStatus start(bool write, const wire::RemoteBuffer& remote, ConstBytes local, uint32_t ticket);
  bool copying() const { return !queued_.empty() || !posted_.empty(); }

  // Posts what can be posted.
  void advance();

  // Their queue pair has been destroyed, so the posted ones will never complete.
  void fail_posted();

  bool has_news() const { return !ended_.empty(); }

  // The ticket of a copy that has ended, and whether it is done. There must be news.
  std::pair<uint32_t, bool> take_news();

 private:
  friend CopySlots;

  size_t next_size(const Transfer& transfer) const;
  void on_completion(Transfers::iterator transfer, bool done);
  void finish(Transfers& from, Transfers::iterator transfer, bool done);

  CopySlots& slots_;
  CopyPath& path_;
  HandleRef handle_;
  std::multimap<std::pair<uint64_t, uint64_t>, Pin> windows_;  // by address and key
  Transfers queued_;
  Transfers posted_;
  Transfers ended_;
};

}  // namespace weft::link::verbs
