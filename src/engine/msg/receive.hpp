#pragma once

#include <algorithm>

#include "engine/core/operation.hpp"
#include "engine/msg/matching.hpp"
#include "engine/peers/peer_table.hpp"

namespace weft::engine {

struct Envelope {
  uint64_t tag;
  uint64_t data;
  uint64_t size;
  uint8_t flags;  // wire::FrameHeader::flags

  bool tagged() const { return (flags & wire::kTagged) != 0; }
  bool wants_reply() const { return (flags & wire::kWantsReply) != 0; }
};

// A buffer that the caller has posted. It lives until it is out of the queue and every message
// placed in it has ended. Only a multi-receive buffer takes more than one.
struct Receive : Posted {
  Receive(const OpRequest& request, Peer* from, uint64_t ignore, Time now)
      : Posted({{request.tag, from}, ignore}, request.context),
        source(from),
        flags(request.flags),
        since(now),
        region(request.region),
        buffer(request.buffer) {}

  PeerRef source;
  uint64_t flags;  // with FI_HMEM if the buffer is a device's
  Time since;
  size_t used = 0;
  uint32_t open_placements = 0;
  memory::RegionId region;
  memory::SegmentList<kMaxSegments> buffer;
};

// The part of a receive's buffer that one message has been given.
struct Placement {
  Receive* receive = nullptr;
  size_t offset = 0;
  size_t size = 0;  // less than the message's if that is cut off

  // As much of the message's bytes from `position` on as there is room for.
  ConstBytes fitting(size_t position, ConstBytes bytes) const {
    return bytes.first(std::min(bytes.size(), size - std::min(position, size)));
  }
};

// The posted receives, and their completions.
class Receives {
 public:
  static constexpr size_t kDefaultMultiReceiveMinimum = 64;

  Receives(WorkerState& shared, PeerTable& peers) : shared_(shared), peers_(peers) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): emptying a hash map allocates nothing
  ~Receives() { drop_all(); }

  Receive& make(const OpRequest& request, Peer* source, uint64_t ignore) {
    return shared_.object_pool().make<Receive>(request, source, ignore, shared_.recently());
  }

  void post(Receive& receive) { queue(receive.flags & FI_TAGGED).add(receive); }

  // Oldest first.
  const List<Posted, Posted>& posted(bool tagged) { return queue(tagged).all(); }

  Receive* find(Peer& sender, const Envelope& envelope) {
    return static_cast<Receive*>(queue(envelope.tagged()).find({envelope.tag, &sender.origin()}));
  }

  // Gives a message its place. The receive leaves the queue unless it has room for more.
  Placement place(Receive& receive, size_t message_size) {
    const size_t left = receive.buffer.size() - receive.used;
    const Placement placement{&receive, receive.used, std::min(message_size, left)};
    receive.used += placement.size;
    ++receive.open_placements;
    if (receive.linked() && !takes_more(receive)) unpost(receive);
    return placement;
  }

  bool takes_more(const Receive& receive) const {
    const size_t left = receive.buffer.size() - receive.used;
    return (receive.flags & FI_MULTI_RECV) != 0 && left != 0 && left >= multi_receive_minimum_;
  }

  // Ends a placement: in `failure` if there is one, or else whole or cut off.
  void finish(const Placement& placement, Peer& sender, const Envelope& envelope,
              const Failure* failure = nullptr);

  // Copies a whole message to its place, and ends that. A device may fail the copy.
  void put_and_finish(const Placement& placement, Peer& sender, const Envelope& envelope,
                      ConstBytes payload);

  // `place` and `put_and_finish` at once, for a message that fits a plain receive in host memory.
  void fill(Receive& receive, Peer& sender, const Envelope& envelope, ConstBytes payload);

  // What a completion says of a message, whether it was received or only seen.
  Completion describe(void* context, Peer& sender, const Envelope& envelope);

  [[gnu::noinline]] void withdraw(Receive& receive, const Failure& failure);

  // False if no posted receive has this context.
  bool cancel(void* context);

  // Fails the receives that name this source. False if none got an error entry.
  bool fail_directed_at(const Peer& source, const Failure& failure);

  // Messages from that peer are lost, and nobody knows their tags. Fails the receives that are
  // directed at it, or else the oldest that takes any source, or else makes an entry with no
  // context.
  void report_loss(Peer& source, const Failure& failure);

  // While the receive context is not enabled, the first loss is kept for later.
  void keep_losses() { keeps_losses_ = true; }
  void release_losses();

  // No more messages will come: fails the posted receives, and later ones that match nothing.
  void fail_from_now_on(const Failure& failure);
  void fail_if_disconnected(Receive& receive) {
    if (final_failure_) [[unlikely]]
      withdraw(receive, *final_failure_);
  }

  // Reports no completions.
  void drop_all();

  void set_multi_receive_minimum(size_t bytes) { multi_receive_minimum_ = bytes; }

 private:
  PostedQueue& queue(bool tagged) { return queues_[tagged ? 1 : 0]; }
  void unpost(Receive& receive) { queue(receive.flags & FI_TAGGED).remove(receive); }
  [[gnu::cold, gnu::noinline]] void fail(Receive& receive, bool last, const Completion& completion,
                                         const Failure& failure);

  template <class Visit>
  void for_each(Visit visit);

  size_t multi_receive_minimum_ = kDefaultMultiReceiveMinimum;
  std::optional<Failure> final_failure_;
  bool keeps_losses_ = false;
  std::optional<Failure> kept_loss_;
  WorkerState& shared_;
  PeerTable& peers_;
  std::array<PostedQueue, 2> queues_;  // untagged, tagged
};

}  // namespace weft::engine
