// A peer is one context of another endpoint, and a transfer is unfinished work with one peer.
//
// The states of a peer's channel: closed -> dialling -> replaying -> open -> closed. A new channel
// first carries what the session has to replay. After that, three queues wait for room on it
// (send_queues.cpp). Control frames go first. Operations take turns with bulk data, which is the
// payloads that the peer has asked for. They keep the order posted, unless `may_overtake` allows.
#pragma once

#include <memory>
#include <new>
#include <utility>

#include "engine/core/fallback.hpp"
#include "engine/core/flow_control.hpp"
#include "engine/core/grants.hpp"
#include "engine/core/reconnect.hpp"
#include "engine/core/ref.hpp"
#include "engine/core/session.hpp"
#include "engine/core/traffic.hpp"
#include "engine/core/tsan_hints.hpp"
#include "engine/core/worker_state.hpp"
#include "link/link.hpp"
#include "memory/staging.hpp"

namespace weft::engine {

// List tags.
struct Attached;
struct Queued;

using PeerRef = Ref<Peer>;

class Peer : public ListNode<Backlogged>, public ListNode<Throttled>, public ListNode<Unused> {
 public:
  enum class State : uint8_t { kClosed, kDialling, kReplaying, kOpen };

  // `origin` is the peer of the same endpoint's context 0, or null for that one itself.
  Peer(WorkerState& shared, const wire::Name& name, Peer* origin);

  WorkerState& shared() const { return shared_; }
  const wire::Name& name() const { return name_; }
  State state() const { return state_; }
  bool connected() const { return state_ >= State::kReplaying; }
  link::Channel* channel() const { return channel_; }
  const link::LinkTraits& traits() const { return *traits_; }
  uint32_t rank() const { return rank_; }  // from its last handshake

  // The peer table frees a peer some time after its last reference is dropped.
  bool referenced() const { return references_ != 0; }
  void add_reference() { ++references_; }
  void drop_reference() {
    if (--references_ == 0 && !List<Peer, Unused>::holds(*this)) shared_.unused().push_back(*this);
  }

  Session& session() { return session_; }
  const Session& session() const { return session_; }
  FlowControl& flow() { return flow_; }
  const FlowControl& flow() const { return flow_; }
  Traffic& traffic() { return traffic_; }
  const Traffic& traffic() const { return traffic_; }

  // Null while the channel has seen none.
  Grants* grants() const { return grants_.get(); }
  Grants& make_grants();

  // The sender of this peer's messages, as receives and completions name it.
  Peer& origin() { return origin_ ? *origin_ : *this; }

  void start_dialling() { set_state(State::kDialling); }
  void use_channel(link::Channel* channel, const link::LinkTraits* traits);
  void open(uint32_t rank = wire::kNoRank);
  // The session and the transfers outlive the channel.
  void drop_channel();
  // The same, but the sends that wait here for a match do too, and direct copies go on as frames.
  // If memory runs out, it throws and the peer is still connected.
  void change_channel();

  // Null unless both this endpoint and the peer have a verbs address and an IP address.
  Fallback* fallback() const { return fallback_.get(); }
  void set_fallback(const wire::Address& ip);
  wire::Contact contact() const {
    return {name_.address, fallback_ ? fallback_->address : wire::Address{}};
  }

  // The connector's state between channels, or null.
  Reconnect* reconnect() const { return reconnect_.get(); }
  Reconnect& begin_reconnect(ReconnectTimers& timers);
  void end_reconnect();
  // Keeps the peer though nothing else refers to it, until end_reconnect at the latest.
  void retain(bool retained) { retained_ = PeerRef(retained ? this : nullptr); }
  bool has_loss_to_tell() const {
    return session_.owes_loss_notice || reconnect_->lost_at != Time::min();
  }

  // Its last channel ended with a close or an exit.
  bool closed() const { return closed_; }
  void set_closed(bool closed) { closed_ = closed; }

  // Of an origin: whether its endpoint was lost without a close. Marking fails while any of that
  // endpoint's contexts is connected.
  bool died() const { return died_; }
  bool try_mark_dead();

  // Caches the address table's index. `look_up` runs only when `generation` has changed.
  template <class LookUp>
  fi_addr_t index(uint64_t generation, LookUp look_up) {
    if (index_generation_ != generation) [[unlikely]] {
      index_ = look_up();
      index_generation_ = generation;
    }
    return index_;
  }

  // Counts the channels that have ended. A remote buffer or an RTS is valid only within one.
  uint32_t generation() const { return generation_; }

  // True if any transfer had data for the peer.
  bool abort_transfers(const Failure& failure);

  void give_up_session();

  void attach(Transfer& transfer);
  const List<Transfer, Attached>& transfers() const { return transfers_; }

  // The transfer whose eager payload is arriving in kMore frames, or null.
  Transfer* inflow() const { return inflow_; }
  // Makes `transfer` the inflow, and gives it the start of its payload.
  void begin_inflow(Transfer& transfer, ConstBytes first);

  // Whether a new operation may write its frame without passing the queue.
  bool clear_to_send() const {
    return state_ == State::kOpen && operations_.empty() && allowed_ == wire::Throttle::kAnything;
  }

  // The same for bulk data.
  bool clear_to_reply() const {
    return state_ == State::kOpen && controls_.empty() && bulk_.empty();
  }

  // Whether closing now would lose something whose buffer the caller has got back.
  bool undelivered() const;

  // Whether some of that has not even been given to the channel.
  bool has_unsent_data() const;

  // Drops the transfers that use the caller's memory, and tells the peer to pull the others.
  void begin_close();

  Failure closed_failure() const;

  // These queue, and send at once what there is room for. The transfer may end within the call.
  void send_control(const wire::ControlFrame& frame);
  void send_reply(wire::Token token, wire::ReplyStatus status = wire::ReplyStatus::kDone) {
    send_control({{wire::Opcode::kReply}, token, 0, static_cast<uint64_t>(status)});
  }
  void decline(wire::Token rts) { send_control({{wire::Opcode::kCts}, rts}); }
  void send_operation(Transfer& transfer);
  void send_operation_again(Transfer& transfer);  // right behind the last that has begun
  void on_rendezvous_write_ended();
  Transfer* operation_after(const Transfer& queued) const { return operations_.after(queued); }
  void send_bulk(Transfer& transfer);  // unless it is queued already
  void send_bulk_later(Transfer& transfer);

  // What this side allows the peer to send, and what the peer allows this side.
  wire::Throttle throttle() const { return throttle_; }
  void send_throttle(wire::Throttle level) noexcept;  // at the next poll
  wire::Throttle allowed() const { return allowed_; }
  void on_throttle(uint64_t level);

  // Sends from the queues until they are empty, the channel is full or the peer has had its turn.
  void transmit();
  void transmit_later();

  // Starts the read of a payload that has just been offered. On a stream it may be right behind its
  // offer, and would hold up what follows until the next poll.
  void read_offered() {
    if (!connected() || traits().ordered) return;
    ListNode<Backlogged>::unlink();  // a second turn would push the replies that the link holds
    transmit();
  }

  wire::FrameHeader next_header(wire::Opcode opcode, uint8_t flags = 0) {
    return session_.next_header(opcode, flags);
  }

  // How many of `wanted` bytes this turn may still move. After 0, the next poll gives a new turn.
  size_t take_quota(size_t wanted);

  // Room for a frame with `head` bytes of headers and as much of `payload` as is worth sending.
  Bytes reserve(size_t head, size_t payload);

  // Sends `source` from `offset` up to `end` and moves `offset` along: as kData for `token`, or as
  // kMore with `flags` if that is 0. Returns true at the end.
  bool write_payload(Transfer& sender, wire::Token token, memory::Segments source, size_t& offset,
                     size_t end, uint8_t flags = 0);

  // Room for a frame of just this size, or none if the channel has none or takes none so long.
  Bytes reserve_whole(size_t size) {
    return size <= traits_->whole_frame ? channel_->reserve(size, size) : Bytes{};
  }

  void commit(size_t size) {
    tsan_on_send(name_);
    channel_->commit(size);
  }

  void push() {
    if (!shared_.in_link()) channel_->push();
  }

  // For a call that may no longer fail.
  void push_or_defer() {
    try {
      if (!traits_->commit_delivers) channel_->push();
    } catch (const std::bad_alloc&) {
      transmit_later();  // the link still has the frame
    }
  }

 private:
  friend class Transfer;

  void set_state(State state);
  Transfer* first_to_overtake() const;
  void undo_overtaking();
  bool write_control(wire::ControlFrame frame);
  bool write_preamble();
  bool write_controls();
  void transmit(List<Transfer, Queued>& queue);

  WorkerState& shared_;
  link::Channel* channel_ = nullptr;
  const link::LinkTraits* traits_ = nullptr;
  State state_ = State::kClosed;
  bool bulk_first_ = false;
  wire::Throttle throttle_ = wire::Throttle::kAnything;
  wire::Throttle allowed_ = wire::Throttle::kAnything;
  bool throttle_due_ = false;
  bool closed_ = false;
  bool died_ = false;
  uint32_t rank_ = wire::kNoRank;
  uint32_t open_contexts_ = 0;  // of an origin
  uint32_t generation_ = 0;
  uint32_t references_ = 0;
  uint32_t quota_ = 0;  // bytes
  Transfer* inflow_ = nullptr;
  FlowControl flow_;
  Traffic traffic_;
  Session session_;
  fi_addr_t index_ = FI_ADDR_NOTAVAIL;
  uint64_t index_generation_ = 0;
  List<Transfer, Queued> operations_;
  List<Transfer, Queued> bulk_;
  RingQueue<wire::ControlFrame> controls_;
  List<Transfer, Attached> transfers_;
  std::unique_ptr<Reconnect> reconnect_;
  std::unique_ptr<Fallback> fallback_;
  std::unique_ptr<Grants> grants_;
  PeerRef retained_;
  PeerRef origin_;
  PeerRef self_;  // keeps the peer while it is dialling or connected
  wire::Name name_;
};

// Something unfinished between this worker and one peer: a send, a message on its way in, a read.
//
// A transfer owns itself, and ends by calling `destroy` from one of its handlers or from `abort`.
// An attached transfer is aborted when the session ends, so every operation ends exactly once.
class Transfer : public ListNode<Attached>, public ListNode<Queued> {
 public:
  template <class T, class... Args>
  static T& make(Peer& peer, Args&&... args) {
    T& transfer = peer.shared().object_pool().make<T>(peer, std::forward<Args>(args)...);
    transfer.footprint_ = sizeof(T);
    return transfer;
  }

  virtual ~Transfer() { detach(); }

  // Called at the head of a send queue: writes frames, and returns true once all are out. The
  // transfer then leaves the queue and is told on_transmitted.
  virtual bool transmit() { return true; }
  virtual void on_transmitted() {}
  virtual bool begun() const { return false; }  // whether its first frame is out

  // A short message goes ahead of the list writes at the end of the queue of operations.
  virtual bool may_overtake() const { return false; }
  virtual bool may_be_overtaken() const { return false; }

  // A message that the peer can keep until the writes ahead of it have landed. It is offered its
  // turn once those have all begun, and stays in the queue, so that no later message passes it.
  virtual bool follows_writes() const { return false; }
  virtual void transmit_after_writes() {}
  virtual bool has_followed_writes() const { return false; }

  // Frames with this transfer's token, or kMore for the inflow. By default, a wire::Violation.
  virtual void on_data(uint64_t offset, ConstBytes bytes);
  virtual void on_write_done(uint64_t size);
  virtual void on_cts(const wire::ControlFrame& cts);
  virtual void on_read_rts(const wire::ControlFrame& source);
  virtual void on_reply(wire::ReplyStatus status);

  // A direct copy that was under way on the link has ended.
  virtual void on_copied(bool /*done*/) {}

  // The session goes on by another channel. The peer's remote buffers are void, and no on_copied
  // will come for a copy that was under way. The transfer must not end within the call.
  virtual void on_channel_changed() {}

  // The peer is closing. The default waits for the end of the connection.
  virtual void on_peer_closing() {}

  // Whether the transfer goes on, without the caller's memory, when this endpoint closes.
  virtual bool outlives_close() const { return false; }

  // Whether the transfer takes a message, a write or an atomic to the peer, and whether some of
  // that has not been given to the channel yet.
  virtual bool carries_data() const { return false; }
  virtual bool has_unsent_data() const { return false; }

  // The closing endpoint drops this transfer, though later data is delivered. True if the peer will
  // notice that by itself, or has nothing to notice.
  virtual bool withdraw() { return !has_unsent_data(); }

  // FI_SEND or FI_RECV if the transfer uses a buffer of the caller's on that side, or else 0.
  virtual uint64_t borrows_buffer() const { return 0; }

  // The transmit side has closed, so the transfer's end is reported to nobody.
  virtual void disown() {}
  virtual void abort(const Failure& failure) = 0;

  // For `weft top`: what the caller waits for here, if anything, without its age.
  virtual PendingOperation pending() const { return {}; }
  Time since() const { return since_; }

  Peer& peer() const { return *peer_; }

  // The id by which frames and copies name this transfer. Chosen at first use.
  wire::Token token();

  // For payload frames on their way from or to device memory.
  memory::Staging staging;

 protected:
  explicit Transfer(Peer& peer) : peer_(&peer), since_(peer.shared().recently()) {}

  WorkerState& shared() const { return peer_->shared(); }

  void detach();

  size_t footprint() const { return footprint_; }
  void destroy() { shared().object_pool().destroy(*this, footprint_); }

 private:
  PeerRef peer_;
  Time since_;
  wire::Token token_ = 0;
  uint32_t footprint_ = 0;
};

}  // namespace weft::engine
