#include <algorithm>

#include "engine/core/peer.hpp"
#include "memory/streaming_copy.hpp"

namespace weft::engine {
namespace {

// A long transfer gives way to other peers, and to the caller, after this much.
constexpr uint32_t kQuota = 1 * kMiB;

// A frame with less payload than this is not worth its header.
constexpr size_t kLeastPayload = 256;

// More messages than this could keep the link full, and starve what they overtake.
constexpr size_t kMostOvertaking = 16;

}  // namespace

void Peer::send_control(const wire::ControlFrame& frame) {
  if (!session_.live()) return;
  if (state_ == State::kOpen && controls_.empty() && write_control(frame)) return push();
  controls_.push_back(frame);
}

void Peer::send_throttle(wire::Throttle level) noexcept {
  throttle_ = level;
  throttle_due_ = true;
  transmit_later();
}

void Peer::on_throttle(uint64_t level) {
  allowed_ = static_cast<wire::Throttle>(
      std::min(level, static_cast<uint64_t>(wire::Throttle::kNoMessages)));
  if (allowed_ == wire::Throttle::kNoMessages) undo_overtaking();
  transmit_later();
}

// The peer may take no message until the list writes behind it have landed, so they go first.
void Peer::undo_overtaking() {
  Transfer* first_message = nullptr;
  for (Transfer& queued : operations_) {
    if (queued.may_be_overtaken() && first_message != nullptr) {
      operations_.remove(queued);
      operations_.insert_before(*first_message, queued);
    } else if (!queued.begun() && first_message == nullptr && queued.may_overtake()) {
      first_message = &queued;
    } else if (first_message != nullptr && !queued.may_overtake()) {
      return;
    }
  }
}

void Peer::send_operation(Transfer& transfer) {
  if (Transfer* overtaken = transfer.may_overtake() ? first_to_overtake() : nullptr) {
    operations_.insert_before(*overtaken, transfer);
  } else {
    operations_.push_back(transfer);
  }
  const Transfer& first = operations_.front();
  if (&first == &transfer || (first.begun() && connected() && transfer.follows_writes()))
    transmit();
}

// Null if a message must join the end of the queue.
Transfer* Peer::first_to_overtake() const {
  if (operations_.empty() || allowed_ != wire::Throttle::kAnything) return nullptr;
  Transfer* first = nullptr;
  Transfer* ahead = &operations_.back();
  for (; ahead != nullptr && ahead->may_be_overtaken(); ahead = operations_.before(*ahead))
    first = ahead;
  for (size_t count = 0; first != nullptr && ahead != nullptr; ahead = operations_.before(*ahead)) {
    if (++count == kMostOvertaking) return nullptr;
  }
  return first;
}

void Peer::send_operation_again(Transfer& transfer) {
  transmit_later();
  Transfer* place = nullptr;
  for (Transfer& queued : operations_) {
    if (queued.begun()) {
      place = nullptr;
      continue;
    }
    if (place == nullptr) place = &queued;
    if (!queued.may_overtake()) break;  // nothing behind it has begun
  }
  place != nullptr ? operations_.insert_before(*place, transfer) : operations_.push_back(transfer);
}

// This cannot wait for a poll: the peer may have closed on the message, right behind its reply.
void Peer::on_rendezvous_write_ended() {
  if (!operations_.empty() && operations_.front().has_followed_writes())
    operations_.pop_front()->on_transmitted();
}

void Peer::send_bulk(Transfer& transfer) {
  if (List<Transfer, Queued>::holds(transfer)) return transmit_later();
  const bool first = bulk_.empty();
  bulk_.push_back(transfer);
  if (first) transmit();
}

void Peer::send_bulk_later(Transfer& transfer) {
  bulk_.push_back(transfer);
  transmit_later();
}

void Peer::transmit() {
  if (!connected()) return;
  quota_ = kQuota;
  if ((state_ == State::kOpen || write_preamble()) && write_controls()) {
    bulk_first_ = !bulk_first_;
    transmit(bulk_first_ ? bulk_ : operations_);
    transmit(bulk_first_ ? operations_ : bulk_);
  }
  push();
}

// What a new channel carries first. This and write_controls return true once all is out.
bool Peer::write_preamble() {
  if (!session_.replay(*channel_)) return false;
  if (session_.owes_loss_notice && !write_control({{wire::Opcode::kLost}})) return false;
  session_.owes_loss_notice = false;
  state_ = State::kOpen;
  return true;
}

bool Peer::write_controls() {
  if (throttle_due_) {
    const auto level = static_cast<uint64_t>(throttle_);
    if (!write_control({.header = {wire::Opcode::kThrottle}, .value = level})) return false;
    throttle_due_ = false;
  }
  while (!controls_.empty() && write_control(controls_.front())) {
    controls_.pop_front();
    if (controls_.empty()) controls_ = {};  // a backlog is rare, and its room would stay for ever
  }
  return controls_.empty();
}

void Peer::transmit(List<Transfer, Queued>& queue) {
  while (!queue.empty() && queue.front().transmit()) queue.pop_front()->on_transmitted();
}

void Peer::transmit_later() {
  if (!List<Peer, Backlogged>::holds(*this)) shared_.backlog().push_back(*this);
}

bool Peer::write_control(wire::ControlFrame frame) {
  const Bytes room = channel_->reserve(sizeof frame, sizeof frame);
  if (room.empty()) return false;
  frame.header = next_header(frame.header.opcode);
  store(room.data(), frame);
  commit(sizeof frame);
  return true;
}

size_t Peer::take_quota(size_t wanted) {
  if (quota_ == 0) {
    transmit_later();
    return 0;
  }
  const size_t size = std::min<size_t>(wanted, kQuota);
  quota_ -= static_cast<uint32_t>(std::min<size_t>(quota_, size));
  return size;
}

Bytes Peer::reserve(size_t head, size_t payload) {
  if (quota_ == 0) {
    transmit_later();
    return {};
  }
  const Bytes room = channel_->reserve(head + std::min(payload, kLeastPayload), head + payload);
  quota_ -= static_cast<uint32_t>(std::min<size_t>(quota_, room.size()));
  return room;
}

bool Peer::write_payload(Transfer& sender, wire::Token token, memory::Segments source,
                         size_t& offset, size_t end, uint8_t flags) {
  while (offset < end) {
    const Bytes room = reserve(sizeof(wire::DataFrame), end - offset);
    if (room.empty()) return false;
    // Gather first: it may fail, and must not use up a sequence number.
    const Bytes payload = room.subspan(sizeof(wire::DataFrame));
    if (channel_->wants_streaming_stores && source.size() == 1 && !memory::on_device(source)) {
      memory::copy_streaming(payload.data(), static_cast<std::byte*>(source[0].iov_base) + offset,
                             payload.size());
    } else if (memory::PackedBuffer* packed = channel_->wants_streaming_stores
                                                  ? memory::PackedBuffer::behind(source)
                                                  : nullptr) {
      packed->pack_streaming(offset, payload);
    } else {
      sender.staging.gather(source, offset, payload, end);
    }
    const wire::Opcode opcode = token == 0 ? wire::Opcode::kMore : wire::Opcode::kData;
    store(room.data(), wire::DataFrame::make(next_header(opcode, flags), token, offset));
    commit(room.size());
    offset += payload.size();
  }
  return true;
}

}  // namespace weft::engine
