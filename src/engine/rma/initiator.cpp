#include "engine/rma/initiator.hpp"

#include "engine/core/rendezvous.hpp"

namespace weft::engine {
namespace {

// A rendezvous write costs a round trip in which little else can go to that peer.
constexpr size_t kMinRendezvousWrite = 128 * kKiB;
constexpr size_t kMostPipelined = 16;

static_assert(sizeof(wire::AccessFrame) + sizeof(wire::RemoteRange) +
                  kMaxListPieces * sizeof(wire::ListedRange) + sizeof(wire::RemoteBuffer) <=
              link::kGuaranteedFrame);

std::string_view explain(wire::ReplyStatus status) {
  using enum wire::ReplyStatus;
  switch (status) {
    case kUnknownKey:
      return "no open region has that key";
    case kOutOfRange:
      return "the range is outside the region";
    case kNoRight:
      return "the region was not registered for that access";
    case kRevoked:
      return "the region was closed meanwhile";
    case kClosing:
      return "its endpoint is closing";
    case kNotEnabled:
      return "too much CQ data waits for a receive context that is not enabled";
    case kDone:
      break;
  }
  wire::violation("a reply with an unknown status");
}

class RmaOperation final : public Operation {
 public:
  RmaOperation(Peer& peer, const RmaRequest& request)
      : Operation(peer, request),
        frame_(head_of(request, {request.opcode}, 0)),
        result_(request.result),
        sink_(*this, result_.size()),
        may_be_one_sided_(may_be_one_sided(peer.shared(), request)) {
    std::copy(request.ranges.begin(), request.ranges.end(), ranges_.begin());
    source_.set_region(request.region);
    sink_.set_region(request.region);
  }

  ~RmaOperation() override {
    if (one_sided_) peer().flow().on_remote_buffer_dropped();
  }

  void queue(const RmaRequest& request) {
    try {
      if (request.opcode == wire::Opcode::kAtomic ||
          (may_be_one_sided_ && (flags_ & FI_INJECT) != 0 && request.size != 0)) {
        request.gather_payload(copy_.resize(request.payload_size()));
        payload_ = Buffer(copy_.segments());
      } else if ((flags_ & FI_INJECT) != 0) {
        own_payload();
      }
    } catch (...) {
      destroy();
      throw;
    }
    // It may be able to join the rendezvous writes ahead of it.
    if (may_be_pipelined()) peer().transmit_later();
    start();
  }

  void use_list(std::unique_ptr<WriteList> list) {
    list_ = std::move(list);
    if (list_->pieces().size() == 1) return;
    source_.set_list(list_->pieces());
    may_be_one_sided_ = false;
    frame_.range_count = static_cast<uint8_t>(list_->pieces().size());
  }

  // For a request whose frame has already left with the next token.
  void await_reply(size_t payload_size) {
    token();
    peer().attach(*this);
    set_running();
    transmitted_ = true;
    payload_ = Buffer();
    payload_.add({nullptr, payload_size});  // only its size is still of use
  }

  bool transmit() override {
    if (transmitted_) return sink_.transmit();
    if (!begun() && start_one_sided()) return true;
    if (!begun() && !write_head()) return false;
    if (!is_rendezvous()) return write_eager_payload();
    // A rendezvous write stays at the head of the queue, so that nothing overtakes it unasked.
    for (RmaOperation* write = this; write != nullptr; write = start_next_write(*write)) {
      if (write->source_.has_cts()) write->source_.transmit(write->payload_.segments());
    }
    return false;
  }

  void on_transmitted() override {
    if (one_sided_) return;
    if (std::exchange(transmitted_, true)) finish_if_complete();
  }

  void on_cts(const wire::ControlFrame& cts) override {
    if (!is_rendezvous()) Transfer::on_cts(cts);
    source_.on_cts(cts, payload_.size());
    peer().transmit_later();
  }

  void on_read_rts(const wire::ControlFrame& source) override {
    if (!awaits_result() || source_token_ != 0 || source.reply_token == 0)
      Transfer::on_read_rts(source);
    source_token_ = source.reply_token;
    sink_.start(source_token_, source.remote_buffer, result_.segments(), 0, result_.size());
  }

  void on_data(uint64_t offset, ConstBytes bytes) override {
    if (!awaits_result()) Transfer::on_data(offset, bytes);
    sink_.add(offset, bytes.size());
    staging.scatter(result_.segments(), offset, bytes);
    finish_if_complete();
  }

  void on_write_done(uint64_t size) override {
    if (source_token_ == 0) Transfer::on_write_done(size);
    sink_.add(0, size);
    finish_if_complete();
  }

  void on_copied(bool done) override {
    if (one_sided_) return end_one_sided(done);
    if (!is_rendezvous()) return sink_.on_copied(done);
    if (source_.on_copied(done)) peer().transmit_later();
  }

  void on_channel_changed() override {
    source_.on_channel_changed();
    sink_.on_channel_changed();
  }

  void on_reply(wire::ReplyStatus status) override {
    if (!transmitted_ && !is_rendezvous()) wire::violation("a reply before the whole request");
    Peer* const held_up = is_rendezvous() ? &peer() : nullptr;
    end_with(status);
    if (held_up != nullptr) held_up->on_rendezvous_write_ended();
  }

  bool outlives_close() const override {
    const bool let_go = (flags_ & (FI_INJECT | FI_ATOMIC)) != 0 || payload_.size() == 0;
    return let_go && result_.size() == 0;
  }

  bool may_be_overtaken() const override { return list_ && (!begun() || is_rendezvous()); }

  bool carries_data() const override {
    return payload_.size() != 0 || (flags_ & FI_REMOTE_CQ_DATA) != 0;
  }
  bool has_unsent_data() const override { return carries_data() && !transmitted_; }

  PendingOperation pending() const override {
    using enum PendingOperation::Kind;
    const wire::Opcode opcode = frame_.header.opcode;
    const PendingOperation::Kind copy = opcode == wire::Opcode::kRead ? kRead : kWrite;
    return {.kind = opcode == wire::Opcode::kAtomic ? kAtomic : copy,
            .begun = begun(),
            .size = std::max(payload_.size(), result_.size())};
  }

 private:
  bool is_rendezvous() const { return (frame_.header.flags & wire::kRendezvous) != 0; }
  bool awaits_result() const { return transmitted_ && result_.size() != 0; }

  void end_with(wire::ReplyStatus status) {
    if (status == wire::ReplyStatus::kDone) {
      if (result_.size() != 0) wire::violation("a reply in place of data");
      return succeed();
    }
    abort({status == wire::ReplyStatus::kClosing ? FI_ECONNRESET : FI_EACCES,
           ErrorText::format("peer {} refused access to {} bytes at {:#x} with key {:#x}: {}",
                             peer().name(), ranges_[0].size, ranges_[0].address, ranges_[0].key,
                             explain(status))});
  }

  wire::RemoteBuffer grant() const {
    return may_be_one_sided_ ? find_grant(peer(), ranges_[0], frame_.header.opcode)
                             : wire::RemoteBuffer{};
  }

  bool start_one_sided() {
    const wire::RemoteBuffer remote = grant();
    if (!remote) return false;
    const bool writes = frame_.header.opcode == wire::Opcode::kWrite;
    const iovec segment = (writes ? payload_ : result_).segments()[0];
    const Bytes local(static_cast<std::byte*>(segment.iov_base), segment.iov_len);
    link::Channel& channel = *peer().channel();
    may_be_one_sided_ = false;  // it gets one try
    if (!may_copy_directly(peer(), local) || !channel.ready_to_copy()) return false;
    const link::CopyStatus status = writes ? channel.write(remote, local, token(), source_.region())
                                           : channel.read(remote, local, token(), source_.region());
    if (status != link::CopyStatus::kUnderWay) return false;
    one_sided_ = true;
    source_.set_copying(local.size());
    peer().flow().on_remote_buffer_taken();
    set_running();
    return true;
  }

  void end_one_sided(bool done) {
    one_sided_ = false;
    source_.set_copying(0);
    peer().flow().on_remote_buffer_dropped();
    if (!done) {
      if (Grants* grants = peer().grants()) grants->forget(ranges_[0].key);
      return start_again();
    }
    if (frame_.header.opcode == wire::Opcode::kRead) peer().traffic().received.add(result_.size());
    succeed();
  }

  void finish_if_complete() {
    if (!sink_.complete()) return;
    staging.flush();
    if (source_token_ != 0) peer().send_reply(source_token_);
    if (frame_.header.opcode == wire::Opcode::kRead) peer().traffic().received.add(result_.size());
    succeed();
  }

  bool is_worth_a_rendezvous() const {
    return payload_.size() >= kMinRendezvousWrite ||
           (frame_.header.opcode == wire::Opcode::kWrite &&
            spares_driver_copies(peer(), payload_.segments(), payload_.size()));
  }

  bool may_be_pipelined() const {
    return frame_.header.opcode == wire::Opcode::kWrite && peer().connected() &&
           (list_ || (frame_.range_count == 1 && peer().traits().pipelines_writes &&
                      is_worth_a_rendezvous()));
  }

  bool is_apart_from(const RmaOperation& other) const {
    if (list_ || other.list_) return list_ && other.list_;
    const wire::RemoteRange& own = ranges_[0];
    const wire::RemoteRange& theirs = other.ranges_[0];
    return own.key == theirs.key &&
           (own.address < theirs.address ? theirs.address - own.address >= own.size
                                         : own.address - theirs.address >= theirs.size);
  }

  // For the head of the queue: the rendezvous write behind `last`, if that runs or can be started.
  // A list write between them that goes as frames leaves the queue.
  RmaOperation* start_next_write(const RmaOperation& last) {
    while (Transfer* queued = peer().operation_after(last)) {
      if (queued->follows_writes()) queued->transmit_after_writes();
      auto* next = dynamic_cast<RmaOperation*>(queued);
      if (next == nullptr || (!next->begun() && !(may_lead(*next) && next->write_head()))) break;
      if (next->is_rendezvous()) return next;
      if (!next->write_eager_payload()) break;
      next->ListNode<Queued>::unlink();
      next->on_transmitted();
    }
    return nullptr;
  }

  // The bytes of pipelined writes may land in any order, so they must not overlap.
  bool may_lead(RmaOperation& next) const {
    if (!may_be_pipelined() || !next.may_be_pipelined() || next.stays_in_turn_ || next.grant() ||
        (next.flags_ & FI_FENCE) != 0) {
      return false;
    }
    size_t ahead = 0;
    for (const Transfer* write = this; write != &next; write = peer().operation_after(*write)) {
      if (++ahead == kMostPipelined ||
          !next.is_apart_from(static_cast<const RmaOperation&>(*write)))
        return false;
    }
    next.stays_in_turn_ = !next.list_ && !next.expose();
    return !next.stays_in_turn_;
  }

  bool write_eager_payload() {
    return peer().write_payload(*this, 0, payload_.segments(), sent_, payload_.size(),
                                wire::kWantsReply);
  }

  const wire::RemoteBuffer& expose() {
    return source_.expose_buffer(payload_.segments(), payload_.size());
  }

  bool write_head() {
    frame_.token = token();
    const wire::RemoteBuffer remote = is_worth_a_rendezvous() ? expose() : wire::RemoteBuffer{};
    const auto ranges = std::span(ranges_).first(list_ ? 1 : frame_.range_count);
    const auto listed = list_ ? list_->later_ranges() : std::span<const wire::ListedRange>();
    const size_t head =
        sizeof frame_ + ranges.size_bytes() + listed.size_bytes() + (remote ? sizeof remote : 0);
    // A list's head can nearly fill a frame. Behind it, frames begin where pages do.
    const bool alone = remote || (list_ && head + payload_.size() > link::kGuaranteedFrame);
    const Bytes room = begin(head, alone ? 0 : payload_.size());
    if (room.empty()) return false;
    const bool wants_grant = may_be_one_sided_ && peer().traits().device_copies;
    frame_.header = peer().next_header(frame_.header.opcode,
                                       frame_flags(flags_) | (remote ? wire::kRendezvous : 0) |
                                           (wants_grant ? wire::kWantsGrant : 0));
    std::byte* next = store(room.data(), frame_);
    for (const wire::RemoteRange& range : ranges) next = store(next, range);
    for (const wire::ListedRange& range : listed) next = store(next, range);
    if (remote) store(next, source_.speculate());
    commit_with_payload(room, head);
    return true;
  }

  wire::AccessFrame frame_;
  std::array<wire::RemoteRange, kMaxRemoteSegments> ranges_;
  Buffer result_;
  std::unique_ptr<WriteList> list_;
  RendezvousSource source_{*this};
  RendezvousSink sink_;
  wire::Token source_token_ = 0;
  bool transmitted_ = false;  // the request
  bool stays_in_turn_ = false;
  bool may_be_one_sided_;
  bool one_sided_ = false;  // such a copy is under way
};

}  // namespace

wire::RemoteBuffer find_grant(const Peer& peer, const wire::RemoteRange& range,
                              wire::Opcode opcode) {
  const Grants* grants = peer.grants();
  return grants != nullptr ? grants->find(range, opcode == wire::Opcode::kWrite)
                           : wire::RemoteBuffer{};
}

void take_grant(Peer& peer, const wire::GrantFrame& frame) {
  if (!peer.traits().device_copies) return;  // it was replayed on another kind of link
  peer.make_grants().on_grant(frame);
  peer.channel()->ready_to_copy();
}

wire::Token prepare_short_rma(WorkerState& shared) {
  shared.object_pool().make_room<RmaOperation>();
  return shared.tokens().next();
}

void await_reply(Peer& peer, const RmaRequest& request) {
  Transfer::make<RmaOperation>(peer, request).await_reply(request.payload_size());
}

void queue_rma(Peer& peer, const RmaRequest& request) {
  Transfer::make<RmaOperation>(peer, request).queue(request);
}

void queue_list_write(Peer& peer, std::unique_ptr<WriteList> list, void* context) {
  const bool contiguous = list->pieces().size() == 1;
  RmaRequest request{{.buffer = contiguous ? list->pieces() : list->segments(),
                      .size = list->size(),
                      .flags = FI_RMA | FI_WRITE | FI_COMPLETION,
                      .context = context}};
  request.opcode = wire::Opcode::kWrite;
  const wire::RemoteRange first = list->first_range();
  request.ranges = {&first, 1};
  request.form = kListForm;
  auto& write = Transfer::make<RmaOperation>(peer, request);
  write.use_list(std::move(list));
  write.queue(request);
}

}  // namespace weft::engine
