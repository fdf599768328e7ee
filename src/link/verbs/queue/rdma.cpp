#include "link/verbs/queue/rdma.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

// Set in a window's key, since a remote key may be zero.
constexpr uint64_t kIsWindow = uint64_t{1} << 32;

// A source's window and its own write then share a registration.
constexpr unsigned kSourceAccess = IBV_ACCESS_REMOTE_READ;

uint64_t address_of(ConstBytes memory) {
  return reinterpret_cast<uintptr_t>(memory::device::unmarked(memory.data()));
}

// A GPU may not see what the NIC has put in its memory until it is told to look.
bool make_visible(ConstBytes sink) {
  try {
    if (memory::device::is_marked(sink.data())) {
      memory::device::Device::of(sink.data()).flush_remote_writes();
    }
    return true;
  } catch (const Error& error) {
    log::warn("verbs: a payload is sent again: {}", error.what());
    return false;
  }
}

void revoke_pin(Pin& pin) {
  if (pin) pin.reference.revoke();
}

}  // namespace

CopySlots::Slot* CopySlots::find_free() {
  auto* const free =
      std::find_if(slots_.begin(), slots_.end(), [](const Slot& slot) { return !slot.taken; });
  return free == slots_.end() ? nullptr : free;
}

void CopySlots::release(Slot& slot) {
  slot = {.turn = slot.turn + 1};
  // All of them, since the first may no longer want it.
  while (Copies* copies = waiting_.pop_front()) copies->path_.serve_soon();
}

void CopySlots::on_completion(const ibv_wc& completion) {
  Slot& slot = slots_[index_of(completion) % kMostCopies];
  if (!slot.taken || static_cast<uint32_t>(slot.turn * kMostCopies) / kMostCopies !=
                         index_of(completion) / kMostCopies) {
    return;
  }
  Copies* const owner = slot.owner;
  const Transfers::iterator transfer = slot.transfer;
  release(slot);
  if (owner == nullptr) return;
  const bool done = completion.status == IBV_WC_SUCCESS;
  if (!done) {
    log::warn("verbs: an RDMA {} failed, and its payload is sent instead: {}",
              transfer->write ? "write" : "read", device_.explain(completion));
  }
  owner->on_completion(transfer, done);
  if (!done) owner->path_.on_copy_error(completion);
}

Copies::~Copies() {
  for (auto& entry : windows_) revoke_pin(entry.second);
  for (Transfer& transfer : posted_) revoke_pin(transfer.pin);
  for (CopySlots::Slot& slot : slots_.slots_) {
    if (slot.owner != this) continue;
    slot.owner = nullptr;
    slot.handle = handle_;
  }
}

wire::RemoteBuffer Copies::expose_buffer(ConstBytes memory, CopyRole role) {
  const Capabilities& can = slots_.device_.can();
  if (!(role == CopyRole::kSource ? can.reads : can.writes)) return {};
  Pin pin = slots_.device_.registrations().pin(
      memory,
      role == CopyRole::kSource ? kSourceAccess : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  if (!pin) return {};
  const wire::RemoteBuffer window{address_of(memory), kIsWindow | pin.remote_key};
  windows_.emplace(std::pair(window.address, window.key), std::move(pin));
  return window;
}

void Copies::unexpose_buffer(const wire::RemoteBuffer& window) {
  const auto found = windows_.find({window.address, window.key});
  if (found != windows_.end()) windows_.erase(found);
}

void Copies::revoke() {
  for (auto& entry : windows_) revoke_pin(entry.second);
  for (Transfer& transfer : posted_) revoke_pin(transfer.pin);
  while (!queued_.empty()) finish(queued_, queued_.begin(), false);
}

CopyStatus Copies::start(bool write, const wire::RemoteBuffer& remote, ConstBytes local,
                         uint32_t ticket) {
  const Capabilities& can = slots_.device_.can();
  if (!(write ? can.writes : can.reads)) return CopyStatus::kFailed;
  if (local.empty()) return CopyStatus::kDone;
  Pin pin = slots_.device_.registrations().pin(
      local, write ? kSourceAccess : unsigned{IBV_ACCESS_LOCAL_WRITE});
  if (!pin) return CopyStatus::kFailed;
  queued_.push_back({ticket, write, remote, local, std::move(pin)});
  advance();
  return CopyStatus::kUnderWay;
}

size_t Copies::next_size(const Transfer& transfer) const {
  return std::min(transfer.local.size(), slots_.device_.can().copy_size);
}

void Copies::advance() {
  while (!queued_.empty() && posted_.size() < kMostCopiesPerChannel) {
    const CopyPath::Readiness readiness = path_.prepare_to_copy();
    if (readiness == CopyPath::Readiness::kSoon) return;
    const auto transfer = queued_.begin();
    if (readiness == CopyPath::Readiness::kNot || transfer->pin.reference.revoked()) {
      finish(queued_, transfer, false);
      continue;
    }
    CopySlots::Slot* slot = slots_.find_free();
    if (slot == nullptr) {
      if (!linked()) slots_.waiting_.push_back(*this);
      return;
    }
    const size_t index =
        slot->turn * kMostCopies + static_cast<size_t>(slot - slots_.slots_.data());
    const int error =
        path_.post({request_id(Errand::kCopy, static_cast<uint32_t>(index)),
                    transfer->write,
                    {address_of(transfer->local), static_cast<uint32_t>(next_size(*transfer)),
                     transfer->pin.local_key},
                    transfer->remote.address,
                    static_cast<uint32_t>(transfer->remote.key)});
    if (error != 0) {
      log::warn("verbs: the driver refused an RDMA request, and its payload is sent instead: {}",
                errno_text(error));
      finish(queued_, transfer, false);
      continue;
    }
    *slot = {true, slot->turn, this, transfer};
    posted_.splice(posted_.end(), queued_, transfer);
  }
}

void Copies::on_completion(Transfers::iterator transfer, bool done) {
  if (!done || (!transfer->write && !make_visible(transfer->local)))
    return finish(posted_, transfer, false);
  const size_t size = next_size(*transfer);
  (transfer->write ? slots_.statistics_.written_bytes : slots_.statistics_.read_bytes) += size;
  transfer->local = transfer->local.subspan(size);
  transfer->remote = transfer->remote + size;
  if (transfer->local.empty() || !transfer->pin) {
    return finish(posted_, transfer, transfer->local.empty());
  }
  queued_.splice(queued_.begin(), posted_, transfer);
  path_.serve_soon();
}

void Copies::fail_posted() {
  for (CopySlots::Slot& slot : slots_.slots_) {
    if (slot.owner != this) continue;
    finish(posted_, slot.transfer, false);
    slots_.release(slot);
  }
}

void Copies::finish(Transfers& from, Transfers::iterator transfer, bool done) {
  transfer->done = done;
  transfer->pin = {};
  if (!done) ++slots_.statistics_.failed_copies;
  ended_.splice(ended_.end(), from, transfer);
  path_.serve_soon();
}

std::pair<uint32_t, bool> Copies::take_news() {
  const std::pair news(ended_.front().ticket, ended_.front().done);
  ended_.pop_front();
  return news;
}

}  // namespace weft::link::verbs
