#include "engine/core/rendezvous.hpp"

namespace weft::engine {
namespace {

// Below this, two system calls cost more than the second copy that they save.
constexpr size_t kLeastDirect = 32 * kKiB;

constexpr size_t kPage = 4 * kKiB;

// Empty unless the bytes are in one piece.
Bytes contiguous(memory::Segments memory, size_t offset, size_t size) {
  if (memory.size() != 1) return {};
  return {static_cast<std::byte*>(memory[0].iov_base) + offset, size};
}

bool worth_a_window(const Peer& peer, ConstBytes bytes) {
  return bytes.size() >= kLeastDirect &&
         (peer.commons().peer_to_peer() || !memory::device::is_marked(bytes.data()));
}

}  // namespace

void Passage::close() {
  if (!peer().connected()) return;
  if (copying()) peer().channel()->revoke_buffers();
  if (own_window_ && generation_ == peer().generation())
    peer().channel()->unexpose_buffer(own_window_);
}

void Passage::open_own_window(ConstBytes memory, link::CopyRole role) {
  own_window_ = peer().channel()->expose_buffer(memory, role);
  generation_ = peer().generation();
}

const wire::RemoteBuffer& Outflow::expose_buffer(memory::Segments payload, size_t size) {
  const Bytes bytes = contiguous(payload, 0, size);
  if (generation_ != peer().generation()) own_window_ = {};
  if (!own_window_ && worth_a_window(peer(), bytes))
    open_own_window(bytes, link::CopyRole::kSource);
  return own_window_;
}

void Outflow::on_grant(const wire::ControlFrame& grant, size_t size) {
  if (grant.reply_token == 0 || grant.value > size || grant.value <= end_) {
    wire::violation("a faulty grant");
  }
  sink_ = grant.reply_token;
  window_ = grant.window;
  end_ = grant.value;
}

bool Outflow::transmit(memory::Segments payload) {
  while (window_ && sent_ < end_ && !copying()) {
    const size_t left = end_ - sent_;
    const size_t size = peer().traits().device_copies ? left : peer().take_turn(left);
    if (size == 0) return false;
    const Bytes part = contiguous(payload, sent_, size);
    const link::CopyStatus copy =
        part.empty() ? link::CopyStatus::kFailed
                     : peer().channel()->write(window_ + sent_, part, owner_.token());
    if (copy == link::CopyStatus::kFailed) window_ = {};
    if (copy == link::CopyStatus::kUnderWay) copying_ = size;
    if (copy == link::CopyStatus::kDone) report_placed(size);
  }
  return copying() || peer().write_payload(owner_, sink_, payload, sent_, end_);
}

bool Outflow::on_copied(bool done) {
  const size_t size = std::exchange(copying_, 0);
  if (done) {
    report_placed(size);
  } else {
    window_ = {};
  }
  return sent_ < end_;
}

void Outflow::report_placed(size_t size) {
  sent_ += size;
  peer().send_control({{wire::Opcode::kPlaced}, sink_, 0, size});
}

void Fetch::start(wire::Token source_token, const wire::RemoteBuffer& source,
                  memory::Segments memory, size_t offset, size_t size, bool rma_write) {
  link::Channel& channel = *peer().channel();
  source_token_ = source_token;
  memory_ = contiguous(memory, offset, size);
  read_from_ = size;
  const link::CopyMethod way = source && worth_a_window(peer(), memory_)
                                   ? channel.choose_copy_method(source, memory_, rma_write)
                                   : link::CopyMethod::kFrames;
  if (way == link::CopyMethod::kSourceWrites || way == link::CopyMethod::kHalves) {
    open_own_window(memory_, link::CopyRole::kSink);
  }
  if (way != link::CopyMethod::kSinkReads) {
    const bool halves = way == link::CopyMethod::kHalves && own_window_;
    grant(halves ? size / 2 / kPage * kPage : size, own_window_);
    if (!halves) return;
  }
  source_ = source;
  // Not at once: other offers may be right behind, and their source should not wait for its grants.
  peer().send_bulk_at_next_poll(owner_);
}

bool Fetch::transmit(Intake& intake) {
  while (source_ && read_from_ > granted_) {
    // A link has the sink read it all only where a device does the copying.
    const size_t size = granted_ == 0 ? read_from_ : peer().take_turn(read_from_ - granted_);
    if (size == 0) return false;
    const size_t offset = read_from_ - size;
    const link::CopyStatus copy =
        peer().channel()->read(source_ + offset, memory_.subspan(offset, size), owner_.token());
    if (copy == link::CopyStatus::kFailed) break;
    if (copy == link::CopyStatus::kUnderWay) {
      copying_ = size;
      return true;
    }
    count_read(size, intake);
  }
  if (read_from_ > granted_) grant(read_from_);
  return true;
}

void Fetch::on_copied(bool done, Intake& intake) {
  const size_t size = std::exchange(copying_, 0);
  if (done) {
    count_read(size, intake);
  } else {
    stop_copying();
  }
  peer().send_bulk(owner_);
}

void Fetch::grant(size_t end, const wire::RemoteBuffer& window) {
  granted_ = end;
  peer().send_control({{wire::Opcode::kCts}, source_token_, owner_.token(), end, window});
}

void Fetch::revoke_window() {
  revoked_ = true;
  if (peer().traits().device_copies) peer().channel()->revoke_buffers();
}

void Fetch::count_read(size_t size, Intake& intake) {
  read_from_ -= size;
  intake.add(read_from_, size);
}

}  // namespace weft::engine
