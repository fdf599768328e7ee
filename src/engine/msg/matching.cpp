#include "engine/msg/matching.hpp"

#include <algorithm>
#include <bit>

#include "base/hash.hpp"

namespace weft::engine {
namespace {

constexpr size_t kShortScan = 8;

// The oldest of the items at the list's end for which `is_new` holds. Null if there is none.
template <class T, class IsNew>
T* first_unindexed(const List<T, T>& list, IsNew is_new) {
  T* first = nullptr;
  for (T* item = &list.back(); item != nullptr && is_new(*item); item = list.before(*item)) {
    first = item;
  }
  return first;
}

}  // namespace

size_t MatchMask::Hash::operator()(const MatchMask& mask) const {
  return mix(mask.ignore) + (mask.directed ? 1 : 0);
}

uint64_t MatchMask::hash(const MatchKey& key) const {
  return mix(mix(key.tag | ignore) + (directed ? reinterpret_cast<uintptr_t>(key.source) : 0));
}

void HashIndex::reserve(size_t count) {
  if (count <= size_) return;
  const size_t size = std::bit_ceil(std::max<size_t>(2 * count, 64));
  auto chains = std::make_unique<Chain[]>(size);
  for (size_t i = 0; i < size_; ++i) {
    while (Entry* entry = chains_[i].pop_front())
      chains[entry->hash & (size - 1)].push_back(*entry);
  }
  chains_ = std::move(chains);
  size_ = size;
}

void HashIndex::add(Entry& entry, uint64_t hash, void* owner) {
  entry.hash = hash;
  entry.owner = owner;
  chains_[hash & (size_ - 1)].push_back(entry);
}

Posted* PostedQueue::search(MatchKey key) {
  Posted* next = &all_.front();
  for (size_t tried = 0; tried < kShortScan; ++tried) {
    next = all_.after(*next);
    if (next == nullptr || next->pattern_.fits(key)) return next;
  }
  index_new_entries();
  Posted* oldest = nullptr;
  for (const auto& [mask, count] : masks_) {
    for (const HashIndex::Entry& entry : index_.chain(mask.hash(key))) {
      auto* posted = static_cast<Posted*>(entry.owner);
      if (!posted->pattern_.fits(key)) continue;
      if (oldest == nullptr || posted->entries_->age < oldest->entries_->age) oldest = posted;
      break;
    }
  }
  return oldest;
}

void PostedQueue::index_new_entries() {
  Posted* posted = first_unindexed(all_, [](const Posted& item) { return !item.entries_; });
  for (; posted != nullptr; posted = all_.after(*posted)) {
    const MatchMask mask = posted->pattern_.mask();
    index_.reserve(indexed_ + 1);
    ++masks_[mask];
    ++indexed_;
    index_.add(posted->entries_.emplace(next_age_++).by_key, mask.hash(posted->pattern_.key),
               posted);
  }
}

void PostedQueue::unindex(Posted& posted) {
  posted.entries_.reset();
  --indexed_;
  const auto in_use = masks_.find(posted.pattern_.mask());
  if (--in_use.value() == 0) masks_.erase(posted.pattern_.mask());
  // A search visits every bucket, so the room of many masks must not stay.
  if (masks_.empty() && masks_.bucket_count() > 16) masks_ = {};
}

Posted* PostedQueue::find_context(void* context) {
  if (all_.empty()) return nullptr;
  if (all_.front().context_ == context) return &all_.front();
  const auto hash = [](const void* value) { return mix(reinterpret_cast<uintptr_t>(value)); };
  index_new_entries();
  contexts_.reserve(indexed_);
  Posted* posted =
      first_unindexed(all_, [](const Posted& item) { return !item.entries_->by_context.linked(); });
  for (; posted != nullptr; posted = all_.after(*posted)) {
    contexts_.add(posted->entries_->by_context, hash(posted->context_), posted);
  }
  for (const HashIndex::Entry& entry : contexts_.chain(hash(context))) {
    if (static_cast<Posted*>(entry.owner)->context_ == context)
      return static_cast<Posted*>(entry.owner);
  }
  return nullptr;
}

}  // namespace weft::engine
