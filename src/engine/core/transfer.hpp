// Something unfinished between this worker and one peer: a send, a message on its way in, a read.
//
// An exchange owns itself. It ends by calling `destroy`, from one of its handlers or from `abort`.
// While attached, it stands in its peer's list and is aborted when the session ends, which is
// how every accepted operation ends exactly once.
#pragma once

#include <utility>

#include "base/list.hpp"
#include "engine/core/peer.hpp"

namespace weft::engine {

class Exchange : public ListNode<Attached>, public ListNode<Queued> {
 public:
  template <class T, class... Args>
  static T& make(Peer& peer, Args&&... args) {
    T& exchange = peer.commons().recycler.make<T>(peer, std::forward<Args>(args)...);
    exchange.footprint_ = sizeof(T);
    return exchange;
  }

  virtual ~Exchange();

  // For the head of one of the peer's queues: writes frames, and returns true once all are out.
  // Then it is taken off the queue and told on_transmitted.
  virtual bool transmit() { return true; }
  virtual void on_transmitted() {}
  virtual bool begun() const { return false; }  // whether its first frame is out

  // Frames that name its token, or kMore while it is the peer's inflow. Any that a kind of exchange
  // does not expect is a violation.
  virtual void on_data(uint64_t offset, ConstBytes bytes);
  virtual void on_placed(uint64_t size);
  virtual void on_grant(const wire::ControlFrame& grant);
  virtual void on_source(const wire::ControlFrame& source);
  virtual void on_reply(wire::ReplyStatus status);

  // A copy that it had under way on the link has ended.
  virtual void on_copied(bool /*done*/) {}

  // The peer is closing. The default waits for the end of the connection.
  virtual void on_peer_leaving() {}

  // Whether it still has work when this endpoint closes. It must not touch the caller's memory.
  virtual bool outlives_close() const { return false; }

  // Whether it takes a message, a write or an atomic to the peer, and whether some of that has not
  // been given to the channel yet.
  virtual bool carries_data() const { return false; }
  virtual bool has_unsent_data() const { return false; }

  // The endpoint is closing, and will drop this though later data is delivered. True if the peer
  // will notice that by itself, or has nothing to notice.
  virtual bool withdraw() { return !has_unsent_data(); }

  // FI_SEND or FI_RECV if it uses a buffer of the caller's transmit or receive side, or else 0.
  virtual uint64_t borrows_buffer() const { return 0; }

  // The transmit side has closed. If it goes on, its end is reported to nobody.
  virtual void disown() {}
  virtual void abort(const Failure& failure) = 0;

  // What the caller waits for here, if anything, without its age.
  virtual PendingOperation pending() const { return {}; }
  Time since() const { return since_; }

  Peer& peer() const { return *peer_; }

  // By which the peer's frames, and the link's copies, find this exchange. Chosen at first use.
  wire::Token token();

  // For its payload's frames, on their way from or to the caller's memory.
  memory::Staging staging;

 protected:
  explicit Exchange(Peer& peer) : peer_(&peer), since_(peer.commons().recently) {}

  Commons& commons() const { return peer_->commons(); }

  // Leaves the peer's lists and gives up the token.
  void detach();

  size_t footprint() const { return footprint_; }
  void destroy() { commons().recycler.destroy(*this, footprint_); }

 private:
  PeerRef peer_;
  Time since_;
  wire::Token token_ = 0;
  uint32_t footprint_ = 0;
};

// Counts the bytes of a payload as they arrive, in any order, and keeps them within bounds.
class Intake {
 public:
  explicit Intake(uint64_t size = 0) : size_(size), missing_(size) {}

  void add(uint64_t offset, size_t count) {
    if (count > missing_ || offset > size_ - count) wire::violation("data beyond a payload's end");
    missing_ -= count;
  }
  bool complete() const { return missing_ == 0; }

 private:
  uint64_t size_;
  uint64_t missing_;
};

}  // namespace weft::engine
