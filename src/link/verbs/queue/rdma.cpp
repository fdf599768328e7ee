#include "link/verbs/queue/rdma.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

// Set in a remote buffer's key, since a remote key may be zero.
constexpr uint64_t kValidKey = uint64_t{1} << 32;

// A source's exposed buffer and its own write then share a registration.
constexpr unsigned kSourceAccess = IBV_ACCESS_REMOTE_READ;

uint64_t address_of(ConstBytes memory) {
  return reinterpret_cast<uintptr_t>(memory::device::untagged(memory.data()));
}

// A GPU may not see what the NIC has put in its memory until it is told to look.
bool make_visible(ConstBytes sink) {
  try {
    if (memory::device::is_tagged(sink.data())) {
      memory::device::Device::of(sink.data()).flush_remote_writes();
    }
    return true;
  } catch (const Error& error) {
    log::warn("verbs: a payload is sent again: {}", error.what());
    return false;
  }
}

void revoke_pin(PinnedRange& pin) {
  if (pin) pin.reference.revoke();
}

}  // namespace

RdmaSlots::Slot* RdmaSlots::find_free() {
  auto* const free =
      std::find_if(slots_.begin(), slots_.end(), [](const Slot& slot) { return !slot.taken; });
  return free == slots_.end() ? nullptr : free;
}

void RdmaSlots::release(Slot& slot) {
  slot = {.generation = slot.generation + 1};
  // Wake every waiter, since the first may not want the slot any more.
  while (RdmaQueue* rdma = waiting_.pop_front()) rdma->path_.serve_soon();
}

void RdmaSlots::on_completion(const ibv_wc& completion) {
  Slot& slot = slots_[index_of(completion) % kMostCopies];
  if (!slot.taken || static_cast<uint32_t>(slot.generation * kMostCopies) / kMostCopies !=
                         index_of(completion) / kMostCopies) {
    return;
  }
  RdmaQueue* const owner = slot.owner;
  const RdmaOps::iterator op = slot.op;
  release(slot);
  if (owner == nullptr) return;
  const bool done = completion.status == IBV_WC_SUCCESS;
  if (!done) {
    log::warn("verbs: an RDMA {} failed, and its payload is sent instead: {}",
              op->write ? "write" : "read", device_.explain(completion));
  }
  owner->on_completion(op, done);
  if (!done) owner->path_.on_copy_error(completion);
}

RdmaQueue::~RdmaQueue() {
  for (auto& entry : exposed_) revoke_pin(entry.second);
  for (RdmaOp& op : posted_) revoke_pin(op.pin);
  for (RdmaSlots::Slot& slot : slots_.slots_) {
    if (slot.owner != this) continue;
    slot.owner = nullptr;
    slot.handle = handle_;
  }
}

wire::RemoteBuffer RdmaQueue::expose_buffer(ConstBytes memory, CopyRole role,
                                            memory::RegionId region) {
  const Capabilities& caps = slots_.device_.caps();
  if (!(role == CopyRole::kSource ? caps.reads : caps.writes)) return {};
  PinnedRange pin = slots_.device_.registrations().pin(
      memory,
      role == CopyRole::kSource ? kSourceAccess : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
      region);
  if (!pin) return {};
  const wire::RemoteBuffer buffer{address_of(memory), kValidKey | pin.remote_key};
  exposed_.emplace(std::pair(buffer.address, buffer.key), std::move(pin));
  return buffer;
}

void RdmaQueue::unexpose_buffer(const wire::RemoteBuffer& buffer) {
  const auto found = exposed_.find({buffer.address, buffer.key});
  if (found != exposed_.end()) exposed_.erase(found);
}

void RdmaQueue::revoke() {
  for (auto& entry : exposed_) revoke_pin(entry.second);
  for (RdmaOp& op : posted_) revoke_pin(op.pin);
  while (!queued_.empty()) finish(queued_, queued_.begin(), false);
}

CopyStatus RdmaQueue::start(bool write, const wire::RemoteBuffer& remote, ConstBytes local,
                            uint32_t ticket, memory::RegionId region) {
  const Capabilities& caps = slots_.device_.caps();
  if (!(write ? caps.writes : caps.reads)) return CopyStatus::kFailed;
  if (local.empty()) return CopyStatus::kDone;
  PinnedRange pin = slots_.device_.registrations().pin(
      local, write ? kSourceAccess : unsigned{IBV_ACCESS_LOCAL_WRITE}, region);
  if (!pin) return CopyStatus::kFailed;
  queued_.push_back({ticket, write, remote, local, std::move(pin)});
  advance();
  return CopyStatus::kUnderWay;
}

size_t RdmaQueue::next_size(const RdmaOp& op) const {
  return std::min(op.local.size(), slots_.device_.caps().copy_size);
}

void RdmaQueue::advance() {
  while (!queued_.empty() && posted_.size() < kMostCopiesPerChannel) {
    const RdmaPath::Readiness readiness = path_.prepare_to_copy();
    if (readiness == RdmaPath::Readiness::kSoon) return;
    const auto op = queued_.begin();
    if (readiness == RdmaPath::Readiness::kNot || op->pin.reference.revoked()) {
      finish(queued_, op, false);
      continue;
    }
    RdmaSlots::Slot* slot = slots_.find_free();
    if (slot == nullptr) {
      if (!linked()) slots_.waiting_.push_back(*this);
      return;
    }
    const size_t index =
        slot->generation * kMostCopies + static_cast<size_t>(slot - slots_.slots_.data());
    const int error = path_.post(
        {request_id(WorkRequestKind::kCopy, static_cast<uint32_t>(index)),
         op->write,
         {address_of(op->local), static_cast<uint32_t>(next_size(*op)), op->pin.local_key},
         op->remote.address,
         static_cast<uint32_t>(op->remote.key)});
    if (error != 0) {
      log::warn("verbs: the driver refused an RDMA request, and its payload is sent instead: {}",
                errno_text(error));
      finish(queued_, op, false);
      continue;
    }
    *slot = {true, slot->generation, this, op};
    posted_.splice(posted_.end(), queued_, op);
  }
}

void RdmaQueue::on_completion(RdmaOps::iterator op, bool done) {
  if (!done || (!op->write && !make_visible(op->local))) return finish(posted_, op, false);
  const size_t size = next_size(*op);
  (op->write ? slots_.statistics_.written_bytes : slots_.statistics_.read_bytes) += size;
  op->local = op->local.subspan(size);
  op->remote = op->remote + size;
  if (op->local.empty() || !op->pin) {
    return finish(posted_, op, op->local.empty());
  }
  queued_.splice(queued_.begin(), posted_, op);
  path_.serve_soon();
}

void RdmaQueue::fail_posted() {
  for (RdmaSlots::Slot& slot : slots_.slots_) {
    if (slot.owner != this) continue;
    finish(posted_, slot.op, false);
    slots_.release(slot);
  }
}

void RdmaQueue::finish(RdmaOps& from, RdmaOps::iterator op, bool done) {
  op->done = done;
  op->pin = {};
  if (!done) ++slots_.statistics_.failed_copies;
  ended_.splice(ended_.end(), from, op);
  path_.serve_soon();
}

std::pair<uint32_t, bool> RdmaQueue::take_finished() {
  const std::pair result(ended_.front().ticket, ended_.front().done);
  ended_.pop_front();
  return result;
}

}  // namespace weft::link::verbs
