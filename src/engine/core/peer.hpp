// One context of another endpoint, and the frames on their way to it.
//
// The states of its channel: closed -> dialling -> replaying -> open -> closed. A peer outlives its
// channels for as long as an address vector's slot, a posted receive or a buffered message refers
// to it, or the connector remembers it. A new channel first carries what the session has to replay.
// After that, three queues wait for room on it. Control frames go first. Operations, in the order
// posted, take turns with the payloads that the peer has asked for.
#pragma once

#include <memory>
#include <new>
#include <string>
#include <utility>

#include "engine/core/session.hpp"
#include "engine/core/tsan_hints.hpp"
#include "engine/core/worker_state.hpp"
#include "link/link.hpp"
#include "memory/device/staging.hpp"

namespace weft::engine {

// Tags of the lists that an exchange can stand in.
struct Attached;
struct Queued;

struct Reconnect;

// Keeps a peer from being freed. May be null.
class PeerRef {
 public:
  PeerRef() = default;
  explicit PeerRef(Peer* peer);
  PeerRef(PeerRef&& other) noexcept : peer_(std::exchange(other.peer_, nullptr)) {}
  PeerRef& operator=(PeerRef other) noexcept {
    std::swap(peer_, other.peer_);
    return *this;
  }
  ~PeerRef();

  Peer* get() const { return peer_; }
  Peer& operator*() const { return *peer_; }
  Peer* operator->() const { return peer_; }

 private:
  Peer* peer_ = nullptr;
};

class Peer : public ListNode<Backlogged>, public ListNode<Throttled>, public ListNode<Unused> {
 public:
  enum class State : uint8_t { kClosed, kDialling, kReplaying, kOpen };

  // `origin` is the peer of the same endpoint's context 0, or null for that one itself.
  Peer(Commons& commons, const wire::Name& name, Peer* origin);
  ~Peer();

  Commons& commons() const { return commons_; }
  const wire::Name& name() const { return name_; }
  State state() const { return state_; }
  bool connected() const { return state_ >= State::kReplaying; }
  link::Channel* channel() const { return channel_; }
  const link::LinkTraits& traits() const { return *traits_; }
  bool referenced() const { return references_ != 0; }

  // The sender of this peer's messages, as receives and completions name it.
  Peer& origin() { return origin_.get() != nullptr ? *origin_ : *this; }

  void start_dialling();
  void use_channel(link::Channel* channel, const link::LinkTraits* traits);
  void open();
  // The channel is gone. The session and the exchanges stay.
  void drop_channel();

  // Counts the channels that have ended. Windows and offers are good only within one.
  uint32_t generation() const { return generation_; }

  // Returns whether any of them had data for the peer.
  bool abort_exchanges(const Failure& failure);

  // Forgets the frames and the throttles that belong to the session.
  void give_up_session();

  void attach(Exchange& exchange);
  const List<Exchange, Attached>& exchanges() const { return exchanges_; }

  // Whether a new operation may write its frame without passing the queue.
  bool clear_to_send() const {
    return state_ == State::kOpen && operations_.empty() && allowed == wire::Throttle::kAnything;
  }

  // The same for a payload that the peer has asked for.
  bool clear_to_answer() const {
    return state_ == State::kOpen && controls_.empty() && bulk_.empty();
  }

  // Whether closing now would lose something that the caller has let go of.
  bool undelivered() const;

  // Whether some of that has not even been given to the channel.
  bool has_unsent_data() const;

  // Drops what must not outlive a close, and asks the peer to fetch what it left with us.
  void take_leave();

  // For what ends because the peer is closing.
  Failure closed_failure() const;

  // These queue, and send at once what there is room for. The exchange may end within the call.
  void send_control(const wire::ControlFrame& frame);
  void send_reply(wire::Token token, wire::ReplyStatus status = wire::ReplyStatus::kDone) {
    send_control({{wire::Opcode::kReply}, token, 0, static_cast<uint64_t>(status)});
  }
  void decline(wire::Token offer) { send_control({{wire::Opcode::kCts}, offer}); }
  void send_throttle(wire::Throttle level) noexcept;  // at the next poll
  wire::Throttle throttle() const { return throttle_; }
  void send_operation(Exchange& exchange);
  void send_bulk(Exchange& exchange);  // unless it is queued already
  void send_bulk_at_next_poll(Exchange& exchange);

  // Sends from the queues until they are empty, the channel is full or the peer has had its turn.
  void pump();
  void pump_at_next_poll();

  wire::FrameHeader next_header(wire::Opcode opcode, uint8_t flags = 0) {
    return session.next_header(opcode, flags);
  }

  // How many of `wanted` bytes may be moved in this turn. After 0, the next poll gives another.
  size_t take_turn(size_t wanted);

  // Room for a frame with `head` bytes of headers and as much of `payload` as is worth sending.
  Bytes reserve(size_t head, size_t payload);

  // Sends `source` from `offset` up to `end` and moves `offset` along: as kData for `token`, or as
  // kMore with `flags` if that is 0. Returns true at the end.
  bool write_payload(Exchange& sender, wire::Token token, memory::Segments source, size_t& offset,
                     size_t end, uint8_t flags = 0);

  // Room for a frame of just this size, or none if the channel has none or takes none so long.
  Bytes reserve_whole(size_t size) {
    return size <= traits_->whole_frame ? channel_->reserve(size, size) : Bytes{};
  }

  void commit(size_t size) {
    note_sending(name_);
    channel_->commit(size);
  }

  void push() {
    if (!commons_.in_link) channel_->push();
  }

  // For a call that may no longer fail.
  void push_or_defer() {
    try {
      channel_->push();
    } catch (const std::bad_alloc&) {
      pump_at_next_poll();  // the link still has the frame
    }
  }

  wire::Throttle allowed = wire::Throttle::kAnything;  // by the peer
  bool closed = false;              // its last channel ended with a close or an exit
  bool died = false;                // its last connection ended without a close
  uint32_t rank = wire::kNoRank;    // as it said in its last handshake
  uint32_t waiting_operations = 0;  // accepted, and not begun
  uint32_t running_operations = 0;  // begun, and not ended
  uint32_t open_contexts = 0;       // of an origin
  uint32_t unmatched_offers = 0;    // on this channel
  size_t unexpected_bytes = 0;      // that its messages hold here
  Exchange* inflow = nullptr;       // takes the next kMore
  Traffic traffic;
  Session session;
  std::unique_ptr<Reconnect> reconnect;  // the connector's, between channels

  // What the address book said of this peer, and in which edition.
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  uint64_t index_edition = 0;

 private:
  friend class PeerRef;

  void set_state(State state);
  bool write_control(wire::ControlFrame frame);
  bool write_preamble();
  bool write_controls();
  void pump(List<Exchange, Queued>& queue);

  Commons& commons_;
  link::Channel* channel_ = nullptr;
  const link::LinkTraits* traits_ = nullptr;
  State state_ = State::kClosed;
  bool bulk_first_ = false;
  wire::Throttle throttle_ = wire::Throttle::kAnything;  // what we allow the peer
  bool throttle_due_ = false;
  uint32_t generation_ = 0;
  uint32_t references_ = 0;
  uint32_t turn_left_ = 0;  // bytes
  List<Exchange, Queued> operations_;
  List<Exchange, Queued> bulk_;
  RingQueue<wire::ControlFrame> controls_;
  List<Exchange, Attached> exchanges_;
  PeerRef origin_;
  PeerRef self_;  // unless closed
  wire::Name name_;
};

inline PeerRef::PeerRef(Peer* peer) : peer_(peer) {
  if (peer_ != nullptr) ++peer_->references_;
}

inline PeerRef::~PeerRef() {
  if (peer_ == nullptr || --peer_->references_ != 0) return;
  if (!List<Peer, Unused>::holds(*peer_)) peer_->commons_.unused.push_back(*peer_);
}

}  // namespace weft::engine
