// Unexpected messages, oldest first. matching.hpp has the rules.
//
// Entries stand in an array, in the order of their arrival, and one that leaves becomes a hole. So
// an index needs only slot numbers, a few bytes for each entry, and there can be one for each mask
// that receives use. An index grows only as far as a search has to look. Closing the holes drops
// the indexes, and happens at most once for each doubling of the arrivals.
#pragma once

#include <tsl/robin_map.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "engine/msg/matching.hpp"

namespace weft::engine {

// Chains of slot numbers by hash, each in ascending order, for the first slots of an array.
class SlotIndex {
 public:
  static constexpr uint32_t kNone = UINT32_MAX;
  enum class Verdict : uint8_t { kHole, kOther, kMatch };

  // With room for the array to double.
  explicit SlotIndex(size_t slots) : last_(std::bit_floor(slots), kNone) {
    next_.reserve(2 * slots);
  }
  static size_t bytes_for(size_t slots) { return 3 * slots * sizeof(uint32_t); }

  size_t covered() const { return next_.size(); }
  size_t capacity() const { return next_.capacity(); }

  // Each of these two covers one more slot.
  void skip() { next_.push_back(kNone); }
  void add(uint64_t hash) {
    const auto slot = static_cast<uint32_t>(next_.size());
    uint32_t& last = last_[hash & (last_.size() - 1)];
    next_.push_back(last == kNone ? slot : std::exchange(next_[last], slot));
    last = slot;
  }

  // The first slot that `judge` calls a match. Holes leave the chain on the way.
  template <class Judge>
  uint32_t find(uint64_t hash, Judge judge) {
    uint32_t& last = last_[hash & (last_.size() - 1)];
    for (uint32_t previous = last; previous != kNone;) {
      const uint32_t slot = next_[previous];
      const Verdict verdict = judge(slot);
      if (verdict == Verdict::kMatch) return slot;
      if (verdict == Verdict::kHole) next_[previous] = next_[slot];
      if (slot == last) {
        if (verdict == Verdict::kHole) last = slot == previous ? kNone : previous;
        break;
      }
      if (verdict == Verdict::kOther) previous = slot;
    }
    return kNone;
  }

 private:
  std::vector<uint32_t> last_;  // of each chain, which is a circle
  std::vector<uint32_t> next_;
};

// An Entry has `MatchKey key() const`, and a `uint32_t slot` for the queue's use.
template <class Entry>
class UnexpectedQueue {
 public:
  // Masks whose indexes would take more than `index_limit` bytes are searched without one.
  explicit UnexpectedQueue(size_t index_limit) : index_limit_(index_limit) {}

  size_t size() const { return size_; }

  void add(Entry& entry) {
    if (slots_.size() == slots_.capacity()) [[unlikely]]
      make_room();
    entry.slot = static_cast<uint32_t>(slots_.size());
    slots_.push_back(&entry);
    ++size_;
  }

  void remove(Entry& entry) {
    slots_[entry.slot] = nullptr;
    if (--size_ == 0) return close_holes(0);
    while (slots_[first_] == nullptr) ++first_;
  }

  Entry* find(const MatchPattern& pattern) {
    if (size_ == 0) return nullptr;
    if (pattern.fits(slots_[first_]->key())) return slots_[first_];
    return size_ == 1 ? nullptr : search(pattern);
  }

  // `visit` may not add or remove.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Entry* entry : slots_) {
      if (entry != nullptr) visit(*entry);
    }
  }

  void shrink() {
    close_holes(slots_.size());
    slots_.shrink_to_fit();
  }

 private:
  static constexpr size_t kShortScan = 16;

  [[gnu::noinline]] void make_room() {
    if (size_ <= slots_.size() / 2) close_holes(slots_.size());
    if (slots_.size() == SlotIndex::kNone) throw std::bad_alloc();
  }

  // Slots from `end` on are all holes.
  void close_holes(size_t end) {
    size_t used = 0;
    for (size_t slot = first_; slot < end; ++slot) {
      if (slots_[slot] == nullptr) continue;
      slots_[slot]->slot = static_cast<uint32_t>(used);
      slots_[used++] = slots_[slot];
    }
    slots_.resize(used);
    first_ = 0;
    if (!indexes_.empty()) drop_indexes();
  }

  [[gnu::noinline]] void drop_indexes() {
    indexes_ = {};
    index_bytes_ = scans_ = 0;
  }

  Entry* scan(const MatchPattern& pattern) const {
    for (size_t slot = first_; slot < slots_.size(); ++slot) {
      if (slots_[slot] != nullptr && pattern.fits(slots_[slot]->key())) return slots_[slot];
    }
    return nullptr;
  }

  [[gnu::noinline]] Entry* search(const MatchPattern& pattern) {
    const MatchMask mask = pattern.mask();
    SlotIndex* index = slots_.size() - first_ > kShortScan ? index_for(mask) : nullptr;
    if (index == nullptr) return scan(pattern);
    const uint32_t found = index->find(mask.hash(pattern.key), [&](uint32_t slot) {
      using enum SlotIndex::Verdict;
      if (slots_[slot] == nullptr) return kHole;
      return pattern.fits(slots_[slot]->key()) ? kMatch : kOther;
    });
    if (found != SlotIndex::kNone) return slots_[found];
    while (index->covered() < slots_.size()) {
      Entry* entry = slots_[index->covered()];
      if (entry == nullptr) {
        index->skip();
        continue;
      }
      index->add(mask.hash(entry->key()));
      if (pattern.fits(entry->key())) return entry;
    }
    return nullptr;
  }

  // Null if there is no room for an index.
  SlotIndex* index_for(const MatchMask& mask) {
    if (const auto known = indexes_.find(mask); known != indexes_.end()) {
      if (known->second.capacity() >= slots_.size()) return &known.value();
      index_bytes_ -= SlotIndex::bytes_for(known->second.capacity() / 2);
      indexes_.erase(known);
    }
    const size_t bytes = SlotIndex::bytes_for(slots_.size());
    if (index_bytes_ + bytes > index_limit_) {
      // The masks that have the indexes may be out of use. By now scanning has cost as much as
      // building them all again would.
      if (++scans_ <= 4 * indexes_.size() || bytes > index_limit_) return nullptr;
      drop_indexes();
    }
    try {
      SlotIndex& index = indexes_.try_emplace(mask, slots_.size()).first.value();
      index_bytes_ += bytes;
      return &index;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  std::vector<Entry*> slots_;
  size_t first_ = 0;  // no hole, unless the queue is empty
  size_t size_ = 0;
  tsl::robin_map<MatchMask, SlotIndex, MatchMask::Hash> indexes_;
  size_t index_limit_;
  size_t index_bytes_ = 0;
  size_t scans_ = 0;  // for want of room for an index
};

}  // namespace weft::engine
