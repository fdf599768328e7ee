#include "engine/msg/send.hpp"

#include "engine/core/rendezvous.hpp"

namespace weft::engine {
namespace {

// An RTS for no more than this would take as much of the receiver's memory as the message itself.
constexpr size_t kBufferedUnderFirmLimit = 63;

// Where the receiver's memory has no firm limit, messages up to these sizes never wait for their
// receives. Programs count on that, since Open MPI's shared memory and TCP buffer as much.
constexpr size_t kBufferedWithinHost = 4 * kKiB;
constexpr size_t kBufferedBetweenHosts = 64 * kKiB;

class Send final : public Operation {
 public:
  Send(Peer& peer, const OpRequest& request) : Operation(peer, request), tag_(request.tag) {
    source_.set_region(request.region);
    // A short message that has to wait is copied even if the caller did not ask: then it is still
    // delivered when the caller closes or exits without waiting for it.
    const bool inject = (request.flags & FI_INJECT) != 0;
    // One that waits for its match would hold its copy for as long as the receiver likes.
    const bool waits =
        (request.flags & FI_MATCH_COMPLETE) != 0 && shared().settings().eager_match_complete;
    if (inject || (request.size <= kMaxInject && !waits && !shared().copies().exceeded()))
      own_payload();
  }

  bool transmit() override {
    if (stage_ == Stage::kWithdrawn) return write_withdrawal();
    if (stage_ == Stage::kQueued && !write_envelope()) return false;
    if (stage_ == Stage::kRendezvous) return true;
    if (source_.has_cts()) return source_.transmit(payload_.segments());
    return peer().write_payload(*this, 0, payload_.segments(), sent_, payload_.size(),
                                wants_reply_ ? wire::kWantsReply : 0);
  }

  void on_transmitted() override {
    if (stage_ == Stage::kRendezvous) return;
    if (!wants_reply_) return succeed();
    stage_ = Stage::kAwaitingReply;
  }

  void on_cts(const wire::ControlFrame& cts) override {
    if (stage_ != Stage::kRendezvous && !source_.has_cts()) Transfer::on_cts(cts);
    if (stage_ == Stage::kRendezvous && cts.value == 0) return succeed();
    source_.on_cts(cts, payload_.size());
    stage_ = Stage::kStreaming;
    peer().send_bulk(*this);
  }

  void on_copied(bool done) override {
    if (!source_.on_copied(done)) return;
    stage_ = Stage::kStreaming;
    peer().send_bulk(*this);
  }

  void on_channel_changed() override { source_.on_channel_changed(); }

  void on_reply(wire::ReplyStatus status) override {
    if ((stage_ != Stage::kAwaitingReply && !may_be_read()) || status != wire::ReplyStatus::kDone) {
      wire::violation("a faulty reply to a message");
    }
    succeed();
  }

  // Fail the send: a closing peer may be waiting for our CTS while we wait for its CTS.
  void on_peer_closing() override {
    if (stage_ == Stage::kRendezvous && !may_be_read()) abort(peer().closed_failure());
  }

  bool outlives_close() const override {
    // The writes ahead of it are dropped, and one that follows them says that they have landed.
    return stage_ == Stage::kWithdrawn ||
           (owns_payload() && (flags_ & (FI_MATCH_COMPLETE | kFollowsWrites)) == 0);
  }

  bool may_overtake() const override {
    return payload_.size() <= kMaxInject && (flags_ & (FI_FENCE | kFollowsWrites)) == 0;
  }

  bool follows_writes() const override {
    return sizeof(wire::MessageFrame) + payload_.size() <= link::kGuaranteedFrame &&
           (flags_ & (FI_FENCE | FI_MATCH_COMPLETE)) == 0 && !send_needs_reply(peer(), flags_) &&
           !memory::on_device(payload_.segments());
  }

  void transmit_after_writes() override {
    if (stage_ != Stage::kQueued || peer().allowed() != wire::Throttle::kAnything) return;
    const Bytes room = begin(sizeof(wire::MessageFrame) + payload_.size(), 0);
    if (room.empty()) return;
    const wire::FrameHeader header = peer().next_header(
        wire::Opcode::kAfterWrites, frame_flags(flags_) | (outlives_close() ? wire::kCopied : 0));
    store(room.data(), wire::MessageFrame{header, tag_, data_});
    commit_with_payload(room, sizeof(wire::MessageFrame));
    stage_ = Stage::kFollowed;
  }

  bool has_followed_writes() const override { return stage_ == Stage::kFollowed; }

  bool carries_data() const override { return true; }
  bool has_unsent_data() const override { return stage_ != Stage::kAwaitingReply; }

  // The envelope still goes, so that the receive which it would have matched fails.
  bool withdraw() override {
    if (stage_ == Stage::kQueued) stage_ = Stage::kWithdrawn;
    return true;
  }

  PendingOperation pending() const override {
    return {.kind = PendingOperation::Kind::kSend,
            .tagged = (flags_ & FI_TAGGED) != 0,
            .begun = begun(),
            .tag = tag_,
            .size = payload_.size()};
  }

 private:
  enum class Stage : uint8_t {
    kQueued,
    kRendezvous,
    kStreaming,
    kAwaitingReply,
    kFollowed,
    kWithdrawn
  };

  // A sink that reads the whole payload replies without a CTS.
  bool may_be_read() const { return stage_ == Stage::kRendezvous && source_.exposed(); }

  size_t always_buffered() const {
    if (shared().settings().stops_senders) return kBufferedUnderFirmLimit;
    return peer().traits().ordered ? kBufferedWithinHost : kBufferedBetweenHosts;
  }

  bool fits_eager_limit() const {
    const size_t size = payload_.size();
    return size <= peer().traits().eager_limit || size <= always_buffered() ||
           (size <= wire::kMaxEagerPayload && peer().channel()->sends_eagerly(size));
  }

  bool write_withdrawal() {
    const Bytes room = begin(sizeof(wire::EnvelopeFrame) + sizeof(wire::RemoteBuffer), 0);
    if (room.empty()) return false;
    const wire::FrameHeader header =
        peer().next_header(wire::Opcode::kRts, frame_flags(flags_) | wire::kWithdrawn);
    store(store(room.data(), wire::EnvelopeFrame{header, tag_, data_, payload_.size()}),
          wire::RemoteBuffer{});
    peer().commit(room.size());
    return true;
  }

  // libfabric's tcp, which MPICH may have by default, buffers a message of any size.
  bool buffers_any_size() {
    return shared().settings().is_mpi_rank() && !shared().settings().mpi_tags &&
           !peer().traits().ordered;
  }

  bool write_envelope() {
    // A closing endpoint cannot wait for the receiver.
    const wire::Throttle allowed =
        shared().closing() ? wire::Throttle::kAnything : peer().allowed();
    if (allowed == wire::Throttle::kNoMessages) return false;
    const bool awaits_match = (flags_ & FI_MATCH_COMPLETE) != 0;
    const bool by_rdma = spares_driver_copies(peer(), payload_.segments(), payload_.size()) &&
                         fits_eager_limit() &&
                         source_.expose_buffer(payload_.segments(), payload_.size());
    const bool waits = !fits_eager_limit() || by_rdma ||
                       (awaits_match && !shared().settings().eager_match_complete) ||
                       (allowed == wire::Throttle::kRtsOnly && payload_.size() > always_buffered());
    // This saves two copies, and costs the wait for a reply, which only a burst hides.
    const bool eager_rts = (flags_ & FI_MORE) != 0 && !waits && !awaits_match &&
                           source_.expose_in_burst(payload_.segments(), payload_.size());
    const bool rendezvous = waits || eager_rts;
    wire::RemoteBuffer remote = rendezvous
                                    ? source_.expose_buffer(payload_.segments(), payload_.size())
                                    : wire::RemoteBuffer{};
    // On an unordered link, a later fence is sound only if a rendezvous waits for a reply.
    const bool after_match = awaits_match && !rendezvous;
    wants_reply_ = after_match || send_needs_reply(peer(), flags_) || remote ||
                   (rendezvous && !peer().traits().ordered);
    const wire::Token own_token = rendezvous || wants_reply_ ? token() : 0;

    const size_t head = sizeof(wire::EnvelopeFrame) + (rendezvous ? sizeof remote : 0);
    // A local receiver matches a long message while its payload is being copied.
    const bool alone =
        rendezvous || (peer().traits().ordered && payload_.size() > peer().traits().whole_frame);
    const Bytes room = begin(head, alone ? 0 : payload_.size());
    if (room.empty()) return false;
    if (remote) remote = source_.speculate(eager_rts);
    const uint8_t flags = frame_flags(flags_) | (wants_reply_ ? wire::kWantsReply : 0) |
                          (outlives_close() ? wire::kCopied : 0) |
                          (after_match ? wire::kAfterMatch : 0) | (eager_rts ? wire::kEager : 0);
    const wire::Opcode opcode = rendezvous ? wire::Opcode::kRts : wire::Opcode::kBegin;
    const bool may_buffer = rendezvous && !awaits_match && (by_rdma || buffers_any_size());
    const wire::FrameHeader header =
        peer().next_header(opcode, flags | (may_buffer ? wire::kMayBuffer : 0));
    std::byte* rest =
        store(room.data(), wire::EnvelopeFrame{header, tag_, data_, payload_.size(), own_token});
    if (rendezvous) store(rest, remote);
    commit_with_payload(room, head);
    stage_ = rendezvous ? Stage::kRendezvous : Stage::kStreaming;
    return true;
  }

  const uint64_t tag_;
  RendezvousSource source_{*this};
  Stage stage_ = Stage::kQueued;
  bool wants_reply_ = false;
};

}  // namespace

void queue_send(Peer& peer, const OpRequest& request) {
  Transfer::make<Send>(peer, request).start();
}

}  // namespace weft::engine
