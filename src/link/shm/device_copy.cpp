#include "link/shm/device_copy.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::shm {
namespace {

constexpr size_t kMostMappings = 256;
constexpr Duration kSweepInterval = 500ms;

// A device wakes nobody, so a sleeper has to come and look.
constexpr Duration kCopyCheckInterval = 50us;

Descriptor take_descriptor(pid_t owner, int fd) {
  const Descriptor process =
      Descriptor::open([&] { return static_cast<int>(syscall(SYS_pidfd_open, owner, 0)); });
  if (!process) throw_errno("pidfd_open");
  Descriptor taken = Descriptor::open(
      [&] { return static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), fd, 0)); });
  if (!taken) throw_errno("pidfd_getfd, which needs the right to trace the peer");
  return taken;
}

// The parts of a Level Zero pool share an id.
bool same(const memory::device::Allocation& one, const memory::device::Allocation& other) {
  return one.id == other.id && one.range == other.range && one.device == other.device;
}

bool has_ended(const memory::device::Allocation& allocation) {
  try {
    const auto now = allocation.device->runtime().describe(allocation.range.address());
    return !now || !same(*now, allocation);
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

bool DeviceWork::poll(Host& host) {
  List<DeviceCopy, Copying> due;
  due.splice(copying_);
  bool any = false;
  while (DeviceCopy* copy = due.pop_front()) {
    copying_.push_back(*copy);
    any |= copy->report(host);
  }
  return any;
}

void DeviceWork::run_timers(Time now) {
  if (holding_.empty() || now < next_sweep_) return;
  next_sweep_ = now + kSweepInterval;
  List<DeviceCopy, Holding> due;
  due.splice(holding_);
  while (DeviceCopy* copy = due.pop_front()) {
    if (copy->sweep()) holding_.push_back(*copy);
  }
}

Time DeviceWork::next_deadline(Time now) const {
  if (copying()) return now + kCopyCheckInterval;
  return holding_.empty() ? kNever : next_sweep_;
}

DeviceCopy::DeviceCopy(DeviceWork& work, Channel& channel, Exports& own, const Exports& peers,
                       pid_t peer)
    : work_(work), channel_(channel), own_(own), peers_(peers), peer_(peer) {}

void DeviceCopy::explain_once(const char* reason) {
  if (std::exchange(explained_, true)) return;
  log::info("device memory is staged between this process and {}: {}", peer_, reason);
}

wire::RemoteBuffer DeviceCopy::expose_buffer(ConstBytes memory) {
  using namespace weft::memory::device;
  // A runtime does not open its own process's handles.
  if (peer_ == getpid()) return {};
  try {
    const auto range = weft::memory::Range::of(unmarked(memory.data()), memory.size());
    const auto allocation = Device::of(memory.data()).runtime().describe(range.address());
    if (!allocation || allocation->kind != weft::memory::device::Kind::kDevice ||
        allocation->id == 0 || !allocation->range.contains(range)) {
      explain_once("it is managed, pooled or mapped memory, which has no IPC handle");
      return {};
    }
    Offer* offer = publish(*allocation);
    if (offer == nullptr) return {};
    ++offer->windows;
    return {range.begin, offer->key};
  } catch (const Error& error) {
    explain_once(error.what());
    return {};
  }
}

// Null if every slot has an open window.
DeviceCopy::Offer* DeviceCopy::publish(const memory::device::Allocation& allocation) {
  offers_.resize(own_.size());
  Offer* oldest = nullptr;
  for (Offer& offer : offers_) {
    if (offer.key != 0 && same(offer.allocation, allocation)) return &offer;
    if (offer.windows == 0 && (oldest == nullptr || offer.key < oldest->key)) oldest = &offer;
  }
  if (oldest == nullptr) return nullptr;
  const memory::device::IpcHandle handle = allocation.device->export_handle(allocation);
  const auto slot = static_cast<size_t>(oldest - offers_.data());
  *oldest = {kKeyBit | (++publications_ * own_.size() + slot), allocation};
  own_[slot].key = 0;
  own_[slot].contents = {.base = allocation.range.begin,
                         .size = allocation.range.size(),
                         .id = allocation.id,
                         .iface = allocation.device->runtime().iface(),
                         .fd = handle.fd,
                         .handle = handle.bytes};
  own_[slot].key = oldest->key;
  hold();
  return oldest;
}

void DeviceCopy::unexpose_buffer(const wire::RemoteBuffer& window) {
  --offers_[window.key % own_.size()].windows;
}

bool DeviceCopy::still_offered(uint64_t key) const {
  return peers_[key % peers_.size()].key == key;
}

CopyStatus DeviceCopy::read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket) {
  using namespace memory::device;
  if (!still_offered(from.key)) return CopyStatus::kFailed;
  const Export::Contents origin = peers_[from.key % peers_.size()].contents;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const uint64_t offset = from.address - origin.base;
  if (!still_offered(from.key) || offset > origin.size || into.size() > origin.size - offset) {
    return CopyStatus::kFailed;
  }
  try {
    Device& device = Device::of(into.data());
    Mapping* mapping =
        origin.iface == device.runtime().iface() ? map(device, origin, from.key) : nullptr;
    if (mapping == nullptr) return CopyStatus::kFailed;
    std::list<Reading> started;
    Reading& reading =
        started.emplace_back(Reading{CopyStream::if_plentiful(device), mapping, from.key, ticket});
    const bool may_go_on = static_cast<bool>(reading.copy_stream);
    if (!may_go_on) reading.copy_stream = CopyStream(device);
    reading.copy_stream.start(into.data(), mapping->address + offset, into.size());
    if (!may_go_on) {
      reading.copy_stream.wait();
      return still_offered(from.key) ? CopyStatus::kDone : CopyStatus::kFailed;
    }
    ++mapping->copies;
    readings_.splice(readings_.end(), started);
    if (!List<DeviceCopy, Copying>::holds(*this)) work_.copying_.push_back(*this);
    return CopyStatus::kUnderWay;
  } catch (const Error& error) {
    explain_once(error.what());
    return CopyStatus::kFailed;
  }
}

template <class Condition>
void DeviceCopy::close_mappings(Condition unwanted) {
  mappings_.remove_if([&](Mapping& mapping) {
    if (mapping.copies != 0 || !unwanted(mapping)) return false;
    if (mapping.address != nullptr) mapping.device->close_handle(mapping.address);
    return true;
  });
}

void DeviceCopy::hold() {
  if (!List<DeviceCopy, Holding>::holds(*this)) work_.holding_.push_back(*this);
}

void DeviceCopy::withdraw(Offer& offer) {
  if (offer.key != 0) own_[std::exchange(offer.key, 0) % own_.size()].key = 0;
}

// Returns whether anything is left.
bool DeviceCopy::sweep() {
  bool offering = false;
  for (Offer& offer : offers_) {
    if (offer.key != 0 && offer.windows == 0 && has_ended(offer.allocation)) withdraw(offer);
    offering |= offer.key != 0;
  }
  close_mappings([&](const Mapping& mapping) {
    return mapping.address == nullptr || !still_offered(mapping.key);
  });
  return offering || !mappings_.empty();
}

// Null if it was tried lately, and failed.
DeviceCopy::Mapping* DeviceCopy::map(memory::device::Device& device, const Export::Contents& origin,
                                     uint64_t key) {
  const auto known = std::find_if(mappings_.begin(), mappings_.end(), [&](const Mapping& mapping) {
    return mapping.device == &device && mapping.origin.id == origin.id &&
           mapping.origin.base == origin.base && mapping.origin.size == origin.size;
  });
  if (known != mappings_.end()) {
    if (known->address == nullptr) return nullptr;
    known->key = key;
    mappings_.splice(mappings_.begin(), mappings_, known);
    return &*known;
  }
  size_t kept = 0;
  close_mappings([&](const Mapping& /*old*/) { return ++kept >= kMostMappings; });
  Mapping& mapping = mappings_.emplace_front(Mapping{&device, origin, key});
  hold();
  try {
    open(mapping);
  } catch (const Error&) {
    // CUDA need not open a new allocation while its predecessor at those addresses is open.
    const size_t before = mappings_.size();
    close_mappings([&](const Mapping& old) {
      return old.origin.id != origin.id && old.origin.base < origin.base + origin.size &&
             origin.base < old.origin.base + old.origin.size;
    });
    if (mappings_.size() == before) throw;
    open(mapping);
  }
  return &mapping;
}

void DeviceCopy::open(Mapping& mapping) {
  memory::device::IpcHandle handle{mapping.origin.handle};
  if (mapping.origin.fd >= 0) {
    mapping.fd = take_descriptor(peer_, mapping.origin.fd);
    handle.fd = mapping.fd.get();
  }
  mapping.address =
      static_cast<std::byte*>(mapping.device->open_handle(handle, mapping.origin.size));
}

bool DeviceCopy::over(Reading& reading, bool wait) {
  try {
    if (wait) reading.copy_stream.wait();
    return reading.copy_stream.finished();
  } catch (const Error& error) {
    explain_once(error.what());
    reading.failed = true;
    return true;
  }
}

// The host may start copies, or end the channel, from its callback.
bool DeviceCopy::report(Host& host) {
  bool any = false;
  for (size_t left = readings_.size(); left != 0 && !readings_.empty(); --left) {
    Reading& first = readings_.front();
    if (!over(first, false)) break;
    const bool done = !first.failed && still_offered(first.key);
    const uint32_t ticket = first.ticket;
    --first.mapping->copies;
    readings_.pop_front();
    any = true;
    host.on_copied(channel_, ticket, done);
  }
  if (readings_.empty()) ListNode<Copying>::unlink();
  return any;
}

void DeviceCopy::revoke_buffers() {
  for (Offer& offer : offers_) withdraw(offer);
  for (Reading& reading : readings_) over(reading, true);
}

void DeviceCopy::stop() {
  revoke_buffers();
  for (; !readings_.empty(); readings_.pop_front()) --readings_.front().mapping->copies;
  ListNode<Copying>::unlink();
  ListNode<Holding>::unlink();
  close_mappings([](const Mapping& /*mapping*/) { return true; });
}

}  // namespace weft::link::shm
