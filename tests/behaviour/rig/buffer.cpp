#include "behaviour/rig/buffer.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <random>

#include "behaviour/rig/memory.hpp"

namespace weft::behaviour {
namespace {

constexpr int kBlank = 0xee;

// A prime, so that a chunk put in the wrong place does not look right.
constexpr size_t kPeriod = 131071;

struct Arena {
  std::mutex lock;
  std::vector<std::shared_ptr<std::byte>> blocks;
};

// Never destroyed: a process that exits with endpoints open may still be sending from it.
Arena& arena() {
  static auto* const instance = new Arena;
  return *instance;
}

Buffer allocate(size_t size) {
  const std::lock_guard guard(arena().lock);
  return {arena().blocks.emplace_back(allocate_memory(size)).get(), size};
}

const std::byte* noise() {
  static const Words words = [] {
    std::mt19937_64 generator(1);
    Words result(kPeriod / sizeof(uint64_t) + 1);
    for (uint64_t& word : result) word = generator();
    return result;
  }();
  return reinterpret_cast<const std::byte*>(words.data());
}

// A buffer's bytes where the CPU can reach them: in place, or in room for a copy.
struct OnHost {
  explicit OnHost(Buffer buffer, bool filled = true)
      : bytes(static_cast<std::byte*>(buffer.data())) {
    if (!is_on_device(bytes)) return;
    copy = std::make_unique_for_overwrite<std::byte[]>(buffer.size());
    bytes = copy.get();
    if (filled) buffer.load(bytes);
  }

  std::byte* bytes;
  std::unique_ptr<std::byte[]> copy;
};

template <class Write>
void write_with(Buffer buffer, Write write) {
  const OnHost room(buffer, false);
  write(room.bytes);
  if (room.copy) buffer.store(room.bytes);
}

}  // namespace

Buffer Buffer::blank(size_t size) {
  const Buffer buffer = allocate(size);
  buffer.wipe();
  return buffer;
}

Buffer Buffer::patterned(size_t size, uint64_t seed) {
  const Buffer buffer = allocate(size);
  buffer.fill(seed);
  return buffer;
}

Buffer Buffer::of(const Words& words) {
  const Buffer buffer = allocate(words.size() * sizeof(uint64_t));
  buffer.store(words.data());
  return buffer;
}

void Buffer::release_all() {
  const std::lock_guard guard(arena().lock);
  arena().blocks.clear();
}

void Buffer::wipe() const {
  if (size_ > 0) write_with(*this, [&](std::byte* bytes) { std::memset(bytes, kBlank, size_); });
}

void Buffer::fill(uint64_t seed) const {
  write_with(*this, [&](std::byte* bytes) {
    size_t phase = seed * 7919 % kPeriod;
    for (size_t done = 0; done < size_; phase = 0) {
      const size_t step = std::min(size_ - done, kPeriod - phase);
      std::memcpy(bytes + done, noise() + phase, step);
      done += step;
    }
  });
}

void Buffer::store(const void* source) const {
  copy_memory(data_, source, size_);
}

void Buffer::load(void* destination) const {
  copy_memory(destination, data_, size_);
}

Words Buffer::words() const {
  Words result(size_ / sizeof(uint64_t));
  first(result.size() * sizeof(uint64_t)).load(result.data());
  return result;
}

testing::AssertionResult Buffer::equals(Buffer other) const {
  if (size_ != other.size_) {
    return testing::AssertionFailure() << "has " << size_ << " bytes, not " << other.size_;
  }
  const OnHost ours(*this);
  const OnHost others(other);
  if (size_ == 0 || std::memcmp(ours.bytes, others.bytes, size_) == 0)
    return testing::AssertionSuccess();
  const auto [mine, theirs] = std::mismatch(ours.bytes, ours.bytes + size_, others.bytes);
  return testing::AssertionFailure()
         << "byte " << mine - ours.bytes << " of " << size_ << " is " << static_cast<int>(*mine)
         << ", not " << static_cast<int>(*theirs);
}

testing::AssertionResult Buffer::has_pattern(uint64_t seed) const {
  const auto storage = std::make_unique_for_overwrite<std::byte[]>(size_);
  const Buffer expected(storage.get(), size_);
  expected.fill(seed);
  return equals(expected);
}

testing::AssertionResult Buffer::is_blank() const {
  const auto storage = std::make_unique_for_overwrite<std::byte[]>(size_);
  const Buffer expected(storage.get(), size_);
  expected.wipe();
  return equals(expected);
}

Scattered::Scattered(Buffer contents, std::initializer_list<size_t> leading_sizes)
    : size_(contents.size()) {
  std::vector<size_t> sizes = leading_sizes;
  sizes.push_back(size_);
  for (const size_t wanted : sizes) {
    const Buffer part = allocate(std::min(wanted, contents.size()));
    part.store(contents.data());
    segments_.push_back(part.segment());
    contents = contents.from(part.size());
  }
}

Buffer Scattered::gathered() const {
  const Buffer whole = allocate(size_);
  size_t offset = 0;
  for (const iovec& part : segments_) {
    whole.slice(offset, part.iov_len).store(part.iov_base);
    offset += part.iov_len;
  }
  return whole;
}

std::vector<size_t> sizes_across_thresholds() {
  std::vector<size_t> sizes;
  for (size_t size = 0; size < 72; ++size) sizes.push_back(size);
  for (size_t power = 128; power <= kMiB; power *= 2) {
    sizes.insert(sizes.end(), {power - 40, power - 1, power, power + 1, power + power / 2});
  }
  // What a header leaves of the smallest frame, an Ethernet packet, a jumbo frame and a datagram.
  for (const size_t packet : {1024, 1232, 1472, 8972, 65507}) {
    for (size_t header = 0; header <= 112; header += 8) sizes.push_back(packet - header);
  }
  sizes.push_back(5 * kMiB + 7);
  return sizes;
}

}  // namespace weft::behaviour
