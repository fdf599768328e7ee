#include "engine/rma/target.hpp"

#include <rdma/fi_domain.h>

#include <algorithm>

#include "base/error.hpp"
#include "engine/core/rendezvous.hpp"
#include "memory/atomics.hpp"
#include "memory/device/atomics.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::engine {
namespace {

class LongWrite final : public LongAccess {
 public:
  LongWrite(Peer& peer, Target& target, const wire::AccessFrame& frame, const Clearance& clearance)
      : LongAccess(peer, target, frame, clearance), intake_(clearance.size) {}

  void fetch(const wire::RemoteBuffer& source) {
    fetch_.start(frame_.token, source, clearance_.memory.segments(), 0, clearance_.size, true);
  }

  bool transmit() override {
    if (!clearance_.holds()) fetch_.stop_copying();
    return fetch_.transmit(intake_);
  }

  void on_transmitted() override { finish_if_complete(); }
  void on_copied(bool done) override { fetch_.on_copied(done, intake_); }

  void on_data(uint64_t offset, ConstBytes bytes) override {
    intake_.add(offset, bytes.size());
    fetch_.on_frames();
    if (clearance_.holds()) staging.scatter(clearance_.memory.segments(), offset, bytes);
    finish_if_complete();
  }

  void on_placed(uint64_t size) override {
    intake_.add(0, size);
    finish_if_complete();
  }

 private:
  void finish_if_complete() {
    if (!intake_.complete()) return;
    staging.land();
    target_.finish_write(peer(), frame_, clearance_);
    destroy();
  }

  Intake intake_;
  Fetch fetch_{*this};
};

class LongAtomic final : public LongAccess {
 public:
  LongAtomic(Peer& peer, Target& target, const wire::AccessFrame& frame, const Clearance& clearance,
             size_t operand_size)
      : LongAccess(peer, target, frame, clearance), intake_(operand_size) {
    operands_.resize(operand_size);
  }

  void on_data(uint64_t offset, ConstBytes bytes) override {
    intake_.add(offset, bytes.size());
    memory::scatter(operands_.segments(), offset, bytes);
    if (!intake_.complete()) return;
    target_.finish_atomic(peer(), frame_, clearance_, operands_.bytes());
    destroy();
  }

 private:
  Intake intake_;
  memory::Scratch operands_;
};

// Sends from the region itself, as the link has room.
class LongRead final : public LongAccess {
 public:
  LongRead(Peer& peer, Target& target, const wire::AccessFrame& frame, const Clearance& clearance)
      : LongAccess(peer, target, frame, clearance) {}

  void start() {
    if (const wire::RemoteBuffer window =
            outflow_.expose_buffer(clearance_.memory.segments(), clearance_.size)) {
      return peer().send_control({{wire::Opcode::kSource}, frame_.token, token(), 0, window});
    }
    // Without a window, the request is its own grant.
    on_grant({.reply_token = frame_.token, .value = clearance_.size});
  }

  void on_grant(const wire::ControlFrame& grant) override {
    outflow_.on_grant(grant, clearance_.size);
    peer().send_bulk(*this);
  }

  bool transmit() override {
    return !clearance_.holds() || outflow_.transmit(clearance_.memory.segments());
  }

  void on_transmitted() override {
    if (!clearance_.holds()) {
      peer().send_reply(frame_.token, clearance_.status);
      return destroy();
    }
    if (!outflow_.own_window()) on_reply(wire::ReplyStatus::kDone);
  }

  void on_copied(bool done) override {
    if (outflow_.on_copied(done)) peer().send_bulk(*this);
  }

  void on_reply(wire::ReplyStatus /*status*/) override {
    commons().router().count(FI_REMOTE_READ);
    peer().traffic().sent.add(clearance_.size);
    destroy();
  }

 private:
  Outflow outflow_{*this};
};

// The result of a short read or a fetch, as it was when its turn came.
class BufferedReply final : public Exchange {
 public:
  BufferedReply(Peer& peer, wire::Token initiator_token, size_t size)
      : Exchange(peer), initiator_token_(initiator_token) {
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
  memory::Scratch bytes_;
};

// Sends the `size` bytes that `fill` makes: straight from a frame, if one can go now.
template <class Fill>
void answer(Peer& peer, wire::Token token, size_t size, Fill fill) {
  const Bytes room =
      peer.clear_to_answer() ? peer.reserve_whole(sizeof(wire::DataFrame) + size) : Bytes{};
  if (room.empty()) [[unlikely]] {
    auto& reply = Exchange::make<BufferedReply>(peer, token, size);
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
  if (head.token == 0 || head.range_count > kMaxRemoteSegments) wire::violation("a faulty access");
  return head;
}

// False if it runs past the end of a device's allocation.
bool mark_if_on_device(iovec& piece) {
  if (!memory::device::may_be_present()) return true;
  try {
    piece.iov_base = memory::device::recognise(piece.iov_base, piece.iov_len);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool fetches(const wire::AccessFrame& frame) {
  return static_cast<memory::AtomicForm>(frame.form) != memory::AtomicForm::kPlain;
}

// How many values travel for each element: none, the operand, or that and the one to compare with.
size_t operands_per_element(const wire::AccessFrame& frame) {
  if (frame.operation == FI_ATOMIC_READ) return 0;
  return static_cast<memory::AtomicForm>(frame.form) == memory::AtomicForm::kCompare ? 2 : 1;
}

}  // namespace

LongAccess::LongAccess(Peer& peer, Target& target, const wire::AccessFrame& frame,
                       const Clearance& clearance)
    : Exchange(peer), target_(target), frame_(frame), clearance_(clearance) {
  peer.attach(*this);
  target.in_progress_.push_back(*this);
}

const Region* Target::find_region(uint64_t key) {
  if (const auto known = known_regions_.find(key); known != known_regions_.end()) {
    return known->second;
  }
  const Region* region = regions_.find(key);
  if (region != nullptr) known_regions_.try_emplace(key, region);
  return region;
}

Clearance Target::check(const wire::AccessFrame& head, ConstBytes& frame, uint64_t rights) {
  Clearance clearance;
  if (commons_.closing()) clearance.status = wire::ReplyStatus::kClosing;
  if (early_data_ && (head.header.flags & wire::kHasData) != 0) {
    const size_t limit = std::max(commons_.settings().unexpected_limit, kLeastStopLimit);
    if (early_data_->size() >= limit / 2 / sizeof(RemoteData))
      clearance.status = wire::ReplyStatus::kNotEnabled;
  }
  for (size_t i = 0; i < head.range_count; ++i) {
    const auto range = wire::take<wire::RemoteRange>(frame);
    if (range.size > kMaxMessage) wire::violation("an access that is too long");
    clearance.size += range.size;
    if (clearance.holds()) clearance.status = add_range(clearance, range, rights);
  }
  return clearance;
}

wire::ReplyStatus Target::add_range(Clearance& clearance, const wire::RemoteRange& range,
                                    uint64_t rights) {
  const Region* region = find_region(range.key);
  if (region == nullptr) return wire::ReplyStatus::kUnknownKey;
  if ((region->rights & rights) != rights) return wire::ReplyStatus::kNoRight;
  uint64_t offset = range.address - region->base;
  if (range.address < region->base || range.size > region->memory.size() ||
      offset > region->memory.size() - range.size) {
    return wire::ReplyStatus::kOutOfRange;
  }
  const auto known_end = clearance.regions.begin() + static_cast<ptrdiff_t>(clearance.region_count);
  if (std::find(clearance.regions.begin(), known_end, region) == known_end) {
    clearance.regions[clearance.region_count++] = region;
  }
  size_t left = range.size;
  for (const iovec& segment : region->memory.segments()) {
    const size_t skipped = std::min(offset, segment.iov_len);
    const size_t size = std::min(left, segment.iov_len - skipped);
    // Added as numbers: a region may be the whole address space, from null on.
    const uintptr_t start = reinterpret_cast<uintptr_t>(segment.iov_base) + skipped;
    iovec piece{reinterpret_cast<void*>(start), size};
    if (region->boundless && !mark_if_on_device(piece)) return wire::ReplyStatus::kOutOfRange;
    if (size != 0) clearance.memory.add(piece);
    offset -= skipped;
    left -= size;
  }
  return wire::ReplyStatus::kDone;
}

void Target::revoke(const Region& region) {
  known_regions_.erase(region.key);
  for (LongAccess& access : in_progress_) {
    Clearance& clearance = access.clearance_;
    const auto known_end =
        clearance.regions.begin() + static_cast<ptrdiff_t>(clearance.region_count);
    if (std::find(clearance.regions.begin(), known_end, &region) != known_end) {
      clearance.status = wire::ReplyStatus::kRevoked;
      access.staging.abandon();
      if (access.peer().connected()) access.peer().channel()->revoke_buffers();
    }
  }
}

void Target::on_write(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  const Clearance clearance = check(head, frame, FI_REMOTE_WRITE);
  if ((head.header.flags & wire::kRendezvous) != 0) {
    const auto window = wire::take<wire::RemoteBuffer>(frame);
    if (!clearance.holds() || clearance.size == 0) return finish_write(peer, head, clearance);
    return Exchange::make<LongWrite>(peer, *this, head, clearance).fetch(window);
  }
  if (frame.size() != clearance.size) {
    return peer.begin_inflow(Exchange::make<LongWrite>(peer, *this, head, clearance), frame);
  }
  if (clearance.holds()) memory::scatter(clearance.memory.segments(), 0, frame);
  finish_write(peer, head, clearance);
}

void Target::finish_write(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance) {
  if (clearance.holds()) {
    publish_stores();
    peer.traffic().received.add(clearance.size);
    report_write(peer, frame, clearance, FI_RMA);
    commons_.router().count(FI_REMOTE_WRITE);
  }
  peer.send_reply(frame.token, clearance.status);
}

void Target::report_write(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                          uint64_t kind) {
  if ((frame.header.flags & wire::kHasData) != 0) {
    RemoteData data{kind, clearance.size, frame.data, PeerRef(&peer.origin())};
    if (early_data_) {
      early_data_->push_back(std::move(data));
    } else {
      report(data);
    }
  }
  for (size_t i = 0; i < clearance.region_count; ++i) {
    if (Counter* counter = clearance.regions[i]->write_counter) counter->add(counter->successes, 1);
  }
}

void Target::report(const RemoteData& data) {
  commons_.router().add_entry({.flags = data.kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                               .size = data.size,
                               .data = data.data,
                               .source = directory_.index_of(*data.source)});
}

void Target::release_remote_data() {
  for (; early_data_ && !early_data_->empty(); early_data_->pop_front())
    report(early_data_->front());
  early_data_.reset();
}

void Target::on_read(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  const Clearance clearance = check(head, frame, FI_REMOTE_READ);
  if (!clearance.holds()) return peer.send_reply(head.token, clearance.status);
  if (clearance.size > kMaxOrderedRead) {
    return Exchange::make<LongRead>(peer, *this, head, clearance).start();
  }
  peer.traffic().sent.add(clearance.size);
  if (clearance.size == 0) {
    commons_.router().count(FI_REMOTE_READ);
    return peer.send_reply(head.token);
  }
  answer(peer, head.token, clearance.size, [&](Bytes result) {
    memory::gather(clearance.memory.segments(), 0, result);
    commons_.router().count(FI_REMOTE_READ);  // only now may the program reuse its memory
  });
}

void Target::on_atomic(Peer& peer, ConstBytes frame) {
  const wire::AccessFrame head = take_head(frame);
  if (head.form > static_cast<uint8_t>(memory::AtomicForm::kCompare) ||
      !memory::atomic_valid(static_cast<memory::AtomicForm>(head.form), head.datatype,
                            head.operation)) {
    wire::violation("an unknown atomic operation");
  }
  const uint64_t rights = (fetches(head) ? FI_REMOTE_READ : 0) |
                          (head.operation != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
  Clearance clearance = check(head, frame, rights);
  if (clearance.size > kMaxAtomicBytes) wire::violation("an atomic operation that is too long");
  for (const iovec& piece : clearance.memory.segments()) {
    // An element cannot be atomic across two of a region's segments.
    if (piece.iov_len % memory::atomic_size(head.datatype) != 0) {
      clearance.status = wire::ReplyStatus::kOutOfRange;
    }
  }
  const size_t operand_size = clearance.size * operands_per_element(head);
  if (frame.size() == operand_size) return finish_atomic(peer, head, clearance, frame);
  peer.begin_inflow(Exchange::make<LongAtomic>(peer, *this, head, clearance, operand_size), frame);
}

void Target::finish_atomic(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                           ConstBytes operands) {
  if (!clearance.holds()) return peer.send_reply(frame.token, clearance.status);
  if (fetches(frame) && clearance.size != 0) {
    return answer(peer, frame.token, clearance.size,
                  [&](Bytes result) { apply_atomic(peer, frame, clearance, operands, result); });
  }
  apply_atomic(peer, frame, clearance, operands, {});
  peer.send_reply(frame.token);
}

void Target::apply_atomic(Peer& peer, const wire::AccessFrame& frame, const Clearance& clearance,
                          ConstBytes operands, Bytes result) {
  const size_t per_element = operands_per_element(frame);
  size_t done = 0;
  for (const iovec& piece : clearance.memory.segments()) {
    const auto apply = memory::device::is_marked(piece.iov_base) ? memory::device::apply_atomic
                                                                 : memory::apply_atomic;
    apply(frame.datatype, frame.operation, static_cast<std::byte*>(piece.iov_base),
          per_element >= 1 ? &operands[done] : nullptr,
          per_element == 2 ? &operands[clearance.size + done] : nullptr,
          result.empty() ? nullptr : &result[done],
          piece.iov_len / memory::atomic_size(frame.datatype));
    done += piece.iov_len;
  }
  publish_stores();
  peer.traffic().received.add(operands.size());
  if (frame.operation != FI_ATOMIC_READ) report_write(peer, frame, clearance, FI_ATOMIC);
  commons_.router().count(fetches(frame) ? FI_REMOTE_READ : FI_REMOTE_WRITE);
}

}  // namespace weft::engine
