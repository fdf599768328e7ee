#include "memory/device/copy_stream.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <mutex>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::memory::device {
namespace {

// So a device pins about 16 MiB at most, however many transfers are open.
constexpr size_t kPlenty = 64;

constexpr Duration kLongestCopy = 60s;
constexpr unsigned kPollsBeforeYielding = 256;

}  // namespace

struct CopyStream::Parts {
  Device& device;
  std::unique_ptr<Lane> lane;
  std::byte* buffer = nullptr;
  bool copying = false;
  Time deadline = kNever;  // set when the copy is first found unfinished
  Parts* next = nullptr;
};

struct CopyStream::Pool {
  std::mutex mutex;
  Parts* idle = nullptr;
  std::atomic<size_t> on_loan = 0;
};

CopyStream::Pool& CopyStream::pool_of(Device& device) {
  static constinit std::array<Pool, kMaxDevices> pools{};
  return pools[device.index()];
}

CopyStream::CopyStream(Device& device) {
  Pool& pool = pool_of(device);
  {
    const std::lock_guard lock(pool.mutex);
    parts_ = pool.idle;
    if (parts_ != nullptr) pool.idle = parts_->next;
  }
  if (parts_ == nullptr) parts_ = new Parts{device, device.make_lane()};
  ++pool.on_loan;
}

CopyStream::~CopyStream() {
  if (parts_ == nullptr) return;
  try {
    wait();
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
  Pool& pool = pool_of(parts_->device);
  --pool.on_loan;
  // A copy that never ended may yet use the buffer, so nobody else can have it.
  if (parts_->copying) return;
  const std::lock_guard lock(pool.mutex);
  parts_->next = std::exchange(pool.idle, parts_);
}

CopyStream CopyStream::if_plentiful(Device& device) {
  return pool_of(device).on_loan < kPlenty ? CopyStream(device) : CopyStream();
}

Device& CopyStream::device() const {
  return parts_->device;
}

std::byte* CopyStream::buffer() {
  if (parts_->buffer == nullptr) {
    parts_->buffer = static_cast<std::byte*>(device().allocate(Kind::kHost, kCapacity));
  }
  return parts_->buffer;
}

void CopyStream::start(void* to, const void* from, size_t size) {
  parts_->lane->start(unmarked(to), unmarked(from), size);
  parts_->copying = true;
  parts_->deadline = kNever;
}

bool CopyStream::finished() {
  // A copy that fails is over too.
  if (!std::exchange(parts_->copying, false) || parts_->lane->finished()) return true;
  parts_->copying = true;
  const Time now = Clock::now();
  parts_->deadline = std::min(parts_->deadline, now + kLongestCopy);
  if (now < parts_->deadline) return false;
  throw Error(ETIMEDOUT, fmt::format("{} has not finished a copy in a minute", device().name()));
}

void CopyStream::wait() {
  for (unsigned polls = 0; !finished(); ++polls) {
    if (polls >= kPollsBeforeYielding) sched_yield();
  }
}

void download(Bytes to, const std::byte* from) {
  if (to.empty()) return;
  CopyStream copy_stream(Device::of(from));
  for (size_t done = 0; done < to.size(); done += CopyStream::kCapacity) {
    const size_t size = std::min(to.size() - done, CopyStream::kCapacity);
    copy_stream.start(copy_stream.buffer(), from + done, size);
    copy_stream.wait();
    std::memcpy(to.data() + done, copy_stream.buffer(), size);
  }
}

void upload(std::byte* to, ConstBytes from) {
  if (from.empty()) return;
  CopyStream copy_stream(Device::of(to));
  for (size_t done = 0; done < from.size(); done += CopyStream::kCapacity) {
    const size_t size = std::min(from.size() - done, CopyStream::kCapacity);
    std::memcpy(copy_stream.buffer(), from.data() + done, size);
    copy_stream.start(to + done, copy_stream.buffer(), size);
    copy_stream.wait();
  }
}

}  // namespace weft::memory::device
