#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/bytes.hpp"

namespace weft::reliable {

// Where datagrams are built, and wait to be acknowledged.
struct Block {
  static constexpr size_t kSize = 128 * kKiB;

  std::unique_ptr<Block> next_free;
  size_t users = 0;
  alignas(kCacheLine) std::array<std::byte, kSize> bytes;
};

// Reuses the most recently freed block, which is the likeliest to be in the cache.
class BlockPool {
 public:
  ~BlockPool() { trim(0); }

  // The block starts with one user.
  Block* take() {
    std::unique_ptr<Block> block = free_ ? pop() : std::make_unique_for_overwrite<Block>();
    block->users = 1;
    return block.release();
  }

  void release(Block* block) {
    if (--block->users != 0) return;
    block->next_free = std::move(free_);
    free_.reset(block);
    ++free_count_;
  }

  size_t free_count() const { return free_count_; }

  void trim(size_t keep) {
    while (free_count_ > keep) pop();
  }

 private:
  std::unique_ptr<Block> pop() {
    std::unique_ptr<Block> block = std::move(free_);
    free_ = std::move(block->next_free);
    --free_count_;
    return block;
  }

  std::unique_ptr<Block> free_;
  size_t free_count_ = 0;
};

}  // namespace weft::reliable
