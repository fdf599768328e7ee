#include "engine/rma/target.hpp"

#include <rdma/fi_domain.h>

#include <utility>

#include "engine/core/rendezvous.hpp"
#include "engine/rma/write_list.hpp"
#include "memory/atomics.hpp"
#include "memory/device/atomics.hpp"

namespace weft::engine {
namespace {

// So long a list is most likely part of a batch that the cache would not hold. Ordinary stores
// would first fetch each of its pages, which the processor cannot foresee.
constexpr size_t kLeastStreamedList = 512 * kKiB;
constexpr size_t kLeastStreamedFrame = 8 * kKiB;

class LongWrite final : public LongRma {
 public:
  LongWrite(Peer& peer, RmaTarget& target, const wire::AccessFrame& frame,
            const CheckedRange& checked)
      : LongRma(peer, target, frame, checked), sink_(*this, checked.size) {}

  void fetch(const wire::RemoteBuffer& source) {
    sink_.set_region(checked_.region_id());
    const memory::Segments pieces = checked_.memory.segments();
    if (is_list_on_host()) sink_.set_list(pieces);
    sink_.start(frame_.token, source, pieces, 0, checked_.size, true);
  }

  bool transmit() override {
    if (!checked_.allowed()) sink_.stop_copying();
    return sink_.transmit();
  }

  void on_transmitted() override { finish_if_complete(); }
  void on_copied(bool done) override { sink_.on_copied(done); }
  void on_channel_changed() override { sink_.on_channel_changed(); }
  void on_peer_closing() override { target_.deliver_copied_message(*this); }

  void on_data(uint64_t offset, ConstBytes bytes) override {
    sink_.add(offset, bytes.size());
    sink_.on_frames();
    if (checked_.allowed()) place(offset, bytes);
    finish_if_complete();
  }

  void on_write_done(uint64_t size) override {
    sink_.add(0, size);
    finish_if_complete();
  }

 private:
  bool is_list_on_host() const {
    return is_list_write(frame_) && frame_.range_count > 1 &&
           !memory::on_device(checked_.memory.segments());
  }

  void place(size_t offset, ConstBytes bytes) {
    const memory::Segments pieces = checked_.memory.segments();
    if (bytes.size() >= kLeastStreamedFrame && checked_.size >= kLeastStreamedList &&
        is_list_on_host()) {
      return memory::scatter_streaming(pieces, offset, bytes);
    }
    staging.scatter(pieces, offset, bytes);
  }

  void finish_if_complete() {
    // Pipelined writes are counted, reported and answered in order, whichever copy ends first.
    if (neighbour(false) != nullptr) return;
    for (LongWrite* write = this; write != nullptr && write->sink_.complete();) {
      LongWrite* next = write->neighbour(true);
      std::exchange(write, next)->finish();
    }
  }

  // The reply comes last, since it also completes the message that has waited.
  void finish() try {
    staging.flush();
    if (!reported_) target_.on_landed(peer(), frame_, checked_);
    reported_ = true;
    target_.pass_on_message(*this);
    peer().send_reply(frame_.token, checked_.status);
    destroy();
  } catch (...) {
    // Within a call that posts an operation, an exception does not end the session.
    if (!List<Transfer, Queued>::holds(*this)) peer().send_bulk_later(*this);
    throw;
  }

  // A session with a fallback may have moved since the writes began.
  bool is_pipelined() const {
    return (frame_.header.flags & wire::kRendezvous) != 0 && peer().connected() &&
           (peer().traits().pipelines_writes || peer().fallback() != nullptr);
  }

  // The peer's pipelined write that came just after or before this one, or null.
  LongWrite* neighbour(bool later) {
    if (!sink_.complete() || !is_pipelined()) return nullptr;
    for (LongRma* other = this; (other = target_.beside(*other, later)) != nullptr;) {
      auto* write = &other->peer() == &peer() ? dynamic_cast<LongWrite*>(other) : nullptr;
      if (write != nullptr && write->is_pipelined()) return write;
    }
    return nullptr;
  }

  RendezvousSink sink_;
  bool reported_ = false;
};

class LongAtomic final : public LongRma {
 public:
  LongAtomic(Peer& peer, RmaTarget& target, const wire::AccessFrame& frame,
             const CheckedRange& checked, size_t operand_size)
      : LongRma(peer, target, frame, checked), arrived_(operand_size) {
    operands_.resize(operand_size);
  }

  void on_data(uint64_t offset, ConstBytes bytes) override {
    arrived_.add(offset, bytes.size());
    memory::scatter(operands_.segments(), offset, bytes);
    if (!arrived_.complete()) return;
    target_.finish_atomic(peer(), frame_, checked_, operands_.bytes());
    destroy();
  }

 private:
  ByteCounter arrived_;
  memory::ScratchBuffer operands_;
};

// Sends from the region itself, as the link has room.
class LongRead final : public LongRma {
 public:
  LongRead(Peer& peer, RmaTarget& target, const wire::AccessFrame& frame,
           const CheckedRange& checked)
      : LongRma(peer, target, frame, checked) {}

  void start() {
    source_.set_region(checked_.region_id());
    if (source_.expose_buffer(checked_.memory.segments(), checked_.size)) return offer();
    // With no buffer exposed, the read request serves as its own CTS.
    on_cts({.reply_token = frame_.token, .value = checked_.size});
  }

  void on_cts(const wire::ControlFrame& cts) override {
    source_.on_cts(cts, checked_.size);
    peer().send_bulk(*this);
  }

  bool transmit() override {
    return !checked_.allowed() || source_.transmit(checked_.memory.segments());
  }

  void on_transmitted() override {
    if (!checked_.allowed()) {
      peer().send_reply(frame_.token, checked_.status);
      return destroy();
    }
    if (!source_.exposed()) on_reply(wire::ReplyStatus::kDone);
  }

  void on_copied(bool done) override {
    if (source_.on_copied(done)) peer().send_bulk(*this);
  }

  void on_channel_changed() override { source_.on_channel_changed(); }

  void on_reply(wire::ReplyStatus /*status*/) override {
    shared().router().count(FI_REMOTE_READ);
    peer().traffic().sent.add(checked_.size);
    destroy();
  }

 private:
  // The reader's buffer is ready, so the link may send the bytes right behind the offer. That saves
  // a round trip, but only an offer that leaves at once can say so.
  void offer() {
    wire::ControlFrame frame{{wire::Opcode::kReadRts}, frame_.token, token(), 0, source_.exposed()};
    const Bytes room = peer().clear_to_reply() ? peer().reserve_whole(sizeof frame) : Bytes{};
    if (room.empty()) return peer().send_control(frame);
    frame.remote_buffer = source_.speculate();
    frame.header = peer().next_header(frame.header.opcode);
    store(room.data(), frame);
    peer().commit(sizeof frame);
    peer().push();
  }

  RendezvousSource source_{*this};
};

// The result of a short read or a fetch, as it was when its turn came.
class BufferedReply final : public Transfer {
 public:
  BufferedReply(Peer& peer, wire::Token initiator_token, size_t size)
      : Transfer(peer), initiator_token_(initiator_token) {
    bytes_.resize(size);
    peer.attach(*this);
  }

  Bytes bytes() const { return bytes_.bytes(); }

  bool transmit() override {
    return peer().write_payload(*this, initiator_token_, bytes_.segments(), sent_, bytes().size());
  }
  void on_transmitted() override { destroy(); }
  bool outlives_close() const override { return true; }
  void abort(const Failure& /*failure*/) override { destroy(); }

 private:
  wire::Token initiator_token_;
  size_t sent_ = 0;
  memory::ScratchBuffer bytes_;
};

// Sends the `size` bytes that `fill` makes: straight from a frame, if one can go now.
template <class Fill>
void answer(Peer& peer, wire::Token token, size_t size, Fill fill) {
  const Bytes room =
      peer.clear_to_reply() ? peer.reserve_whole(sizeof(wire::DataFrame) + size) : Bytes{};
  if (room.empty()) [[unlikely]] {
    auto& reply = Transfer::make<BufferedReply>(peer, token, size);
    fill(reply.bytes());
    return peer.send_bulk(reply);
  }
  fill(room.subspan(sizeof(wire::DataFrame)));
  store(room.data(), wire::DataFrame{peer.next_header(wire::Opcode::kData), token});
  peer.commit(room.size());
  peer.push();
}

// A program may poll its memory for a flag that a later access sets, on another thread than this
// one. A weakly ordered processor could otherwise show it the flag before the data.
void publish_stores() {
#ifndef __SANITIZE_THREAD__  // which takes no fences
  std::atomic_thread_fence(std::memory_order_release);
#endif
}

wire::AccessFrame take_head(ConstBytes& frame) {
  const auto head = wire::take<wire::AccessFrame>(frame);
  if (head.token == 0 ||
      head.range_count > (is_list_write(head) ? kMaxListPieces : kMaxRemoteSegments))
    wire::violation("a faulty access");
  return head;
}

bool fetches(const wire::AccessFrame& frame) {
  return static_cast<memory::AtomicForm>(frame.form) != memory::AtomicForm::kPlain;
}

size_t operands_per_element(const wire::AccessFrame& frame) {
  if (frame.operation == FI_ATOMIC_READ) return 0;
  return static_cast<memory::AtomicForm>(frame.form) == memory::AtomicForm::kCompare ? 2 : 1;
}

}  // namespace

LongRma::LongRma(Peer& peer, RmaTarget& target, const wire::AccessFrame& frame,
                 const CheckedRange& checked)
    : Transfer(peer), target_(target), frame_(frame), checked_(checked) {
  peer.attach(*this);
  target.in_progress_.push_back(*this);
}

void RmaTarget::on_write(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  const CheckedRange checked = check(head, frame, FI_REMOTE_WRITE);
  if ((head.header.flags & wire::kWantsGrant) != 0) grant(peer, checked, FI_REMOTE_WRITE);
  if (is_list_write(head)) memory::touch_pages(checked.memory.segments());
  if ((head.header.flags & wire::kRendezvous) != 0) {
    const auto remote = wire::take<wire::RemoteBuffer>(frame);
    if (!checked.allowed() || checked.size == 0) return finish_write(peer, head, checked);
    Transfer::make<LongWrite>(peer, *this, head, checked).fetch(remote);
    if (remote) peer.read_offered();
    return;
  }
  if (frame.size() != checked.size) {
    return peer.begin_inflow(Transfer::make<LongWrite>(peer, *this, head, checked), frame);
  }
  if (checked.allowed()) memory::scatter(checked.memory.segments(), 0, frame);
  finish_write(peer, head, checked);
}

void RmaTarget::finish_write(Peer& peer, const wire::AccessFrame& frame,
                             const CheckedRange& checked) {
  on_landed(peer, frame, checked);
  peer.send_reply(frame.token, checked.status);
}

void RmaTarget::on_landed(Peer& peer, const wire::AccessFrame& frame, const CheckedRange& checked) {
  if (!checked.allowed()) return;
  publish_stores();
  peer.traffic().received.add(checked.size);
  report_write(peer, frame, checked, FI_RMA);
  shared_.router().count(FI_REMOTE_WRITE);
}

// The peer's newest unfinished write, of `from` and the accesses before it.
LongRma* RmaTarget::last_write(const Peer& peer, LongRma* from) const {
  while (from != nullptr &&
         (&from->peer() != &peer || from->frame_.header.opcode != wire::Opcode::kWrite))
    from = in_progress_.before(*from);
  return from;
}

void RmaTarget::on_message_after_writes(Peer& peer, ConstBytes frame) {
  LongRma* write = in_progress_.empty() ? nullptr : last_write(peer, &in_progress_.back());
  if (write == nullptr) return deliver_(peer, frame);
  if (!write->message_.empty() || frame.size() > link::kGuaranteedFrame)
    wire::violation("a faulty message after writes");
  write->message_.assign(frame.begin(), frame.end());
}

void RmaTarget::pass_on_message(LongRma& finished) {
  if (finished.message_.empty()) return;
  LongRma* earlier = last_write(finished.peer(), in_progress_.before(finished));
  if (earlier == nullptr) {
    deliver_(finished.peer(), finished.message_);
    return finished.message_.clear();
  }
  if (!earlier->message_.empty()) wire::violation("a faulty message after writes");
  earlier->message_.swap(finished.message_);
}

// The sender has dropped its writes and said so, but a send that it copied has to arrive.
void RmaTarget::deliver_copied_message(LongRma& write) {
  const std::vector<std::byte> message = std::exchange(write.message_, {});
  if (!message.empty() && (load<wire::FrameHeader>(message.data()).flags & wire::kCopied) != 0)
    deliver_(write.peer(), message);
}

void RmaTarget::report_write(Peer& peer, const wire::AccessFrame& frame,
                             const CheckedRange& checked, uint64_t kind) {
  if ((frame.header.flags & wire::kHasData) != 0) {
    RemoteData data{kind, checked.size, frame.data, PeerRef(&peer.origin())};
    if (early_data_) {
      early_data_->push_back(std::move(data));
    } else {
      report(data);
    }
  }
  for (size_t i = 0; i < checked.region_count; ++i) {
    if (CounterValues* counter = checked.regions[i]->write_counter)
      counter->add(counter->successes, 1);
  }
}

void RmaTarget::report(const RemoteData& data) {
  shared_.router().add_entry({.flags = data.kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                              .size = data.size,
                              .data = data.data,
                              .source = peers_.index_of(*data.source)});
}

void RmaTarget::release_remote_data() {
  for (; early_data_ && !early_data_->empty(); early_data_->pop_front())
    report(early_data_->front());
  early_data_.reset();
}

void RmaTarget::on_read(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  const CheckedRange checked = check(head, frame, FI_REMOTE_READ);
  if (!checked.allowed()) return peer.send_reply(head.token, checked.status);
  if ((head.header.flags & wire::kWantsGrant) != 0) grant(peer, checked, FI_REMOTE_READ);
  if (checked.size > kMaxOrderedRead) {
    return Transfer::make<LongRead>(peer, *this, head, checked).start();
  }
  peer.traffic().sent.add(checked.size);
  if (checked.size == 0) {
    shared_.router().count(FI_REMOTE_READ);
    return peer.send_reply(head.token);
  }
  answer(peer, head.token, checked.size, [&](Bytes result) {
    memory::gather(checked.memory.segments(), 0, result);
    shared_.router().count(FI_REMOTE_READ);  // only now may the program reuse its memory
  });
}

void RmaTarget::on_atomic(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  if (head.form > static_cast<uint8_t>(memory::AtomicForm::kCompare) ||
      !memory::atomic_valid(static_cast<memory::AtomicForm>(head.form), head.datatype,
                            head.operation)) {
    wire::violation("an unknown atomic operation");
  }
  const uint64_t rights = (fetches(head) ? FI_REMOTE_READ : 0) |
                          (head.operation != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
  CheckedRange checked = check(head, frame, rights);
  if (checked.size > kMaxAtomicBytes) wire::violation("an atomic operation that is too long");
  for (const iovec& piece : checked.memory.segments()) {
    // An element cannot be atomic across two of a region's segments.
    if (piece.iov_len % memory::atomic_size(head.datatype) != 0) {
      checked.status = wire::ReplyStatus::kOutOfRange;
    }
  }
  const size_t operand_size = checked.size * operands_per_element(head);
  if (frame.size() == operand_size) return finish_atomic(peer, head, checked, frame);
  peer.begin_inflow(Transfer::make<LongAtomic>(peer, *this, head, checked, operand_size), frame);
}

void RmaTarget::finish_atomic(Peer& peer, const wire::AccessFrame& frame,
                              const CheckedRange& checked, ConstBytes operands) {
  if (!checked.allowed()) return peer.send_reply(frame.token, checked.status);
  if (fetches(frame) && checked.size != 0) {
    return answer(peer, frame.token, checked.size,
                  [&](Bytes result) { apply_atomic(peer, frame, checked, operands, result); });
  }
  apply_atomic(peer, frame, checked, operands, {});
  peer.send_reply(frame.token);
}

void RmaTarget::apply_atomic(Peer& peer, const wire::AccessFrame& frame,
                             const CheckedRange& checked, ConstBytes operands, Bytes result) {
  const size_t per_element = operands_per_element(frame);
  const bool unshared = checked.region_count == 1 && checked.regions[0]->unshared;
  const auto apply_on_host = unshared ? memory::apply_unshared : memory::apply_atomic;
  size_t done = 0;
  for (const iovec& piece : checked.memory.segments()) {
    const auto apply =
        memory::device::is_tagged(piece.iov_base) ? memory::device::apply_atomic : apply_on_host;
    apply(frame.datatype, frame.operation, static_cast<std::byte*>(piece.iov_base),
          per_element >= 1 ? &operands[done] : nullptr,
          per_element == 2 ? &operands[checked.size + done] : nullptr,
          result.empty() ? nullptr : &result[done],
          piece.iov_len / memory::atomic_size(frame.datatype));
    done += piece.iov_len;
  }
  publish_stores();
  peer.traffic().received.add(operands.size());
  if (frame.operation != FI_ATOMIC_READ) report_write(peer, frame, checked, FI_ATOMIC);
  shared_.router().count(fetches(frame) ? FI_REMOTE_READ : FI_REMOTE_WRITE);
}

}  // namespace weft::engine
