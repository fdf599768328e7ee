// Memory for transfers. Cases reach its bytes only through these methods, so it need not be
// memory that the CPU can address.
//
// A Buffer is a view. The memory lives until the end of the case, after every endpoint is closed,
// so that a case that fails early leaves no operation with a dangling pointer.
#pragma once

#include <gtest/gtest.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace weft::behaviour {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

using Words = std::vector<uint64_t>;

class Buffer {
 public:
  Buffer() = default;
  Buffer(void* data, size_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}

  static Buffer blank(size_t size);

  // Bytes that depend on the seed and on their position, the same in every process.
  static Buffer patterned(size_t size, uint64_t seed = 0);

  static Buffer of(const Words& words);
  static void release_all();

  void* data() const { return data_; }
  size_t size() const { return size_; }
  iovec segment() const { return {data_, size_}; }
  Buffer first(size_t size) const { return {data_, size}; }
  Buffer from(size_t offset) const { return {data_ + offset, size_ - offset}; }
  Buffer slice(size_t offset, size_t size) const { return {data_ + offset, size}; }

  void wipe() const;
  void fill(uint64_t seed) const;
  void store(const void* source) const;
  void load(void* destination) const;
  Words words() const;

  testing::AssertionResult equals(Buffer other) const;
  testing::AssertionResult has_pattern(uint64_t seed = 0) const;
  testing::AssertionResult is_blank() const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Segments that are apart in memory and together hold the bytes of one buffer.
class Scattered {
 public:
  // The last segment takes what `leading_sizes` leave.
  Scattered(Buffer contents, std::initializer_list<size_t> leading_sizes);

  const iovec* segments() const { return segments_.data(); }
  size_t count() const { return segments_.size(); }
  Buffer gathered() const;

 private:
  std::vector<iovec> segments_;
  size_t size_;
};

// From 0 up, on both sides of every size at which a provider is likely to change its protocol.
std::vector<size_t> sizes_across_thresholds();

// One size for each of: a single packet, several packets, and a rendezvous.
inline constexpr size_t kTypicalSizes[] = {24, 12 * kKiB + 1, kMiB + 3};

}  // namespace weft::behaviour
