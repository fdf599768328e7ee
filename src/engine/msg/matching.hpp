// Which receive takes which message: always the oldest that fits.
//
// The posted queue is here, and unexpected_queue.hpp has the other. Both try their oldest
// entries first, so traffic that arrives in the order it was asked for is never hashed. Only a miss
// there builds indexes, and they keep a search independent of how many other entries wait. Ignore
// masks rule out one table keyed by tag, so a key is hashed once for each MatchMask in use.
#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "base/list.hpp"

namespace weft::engine {

// The source is never dereferenced.
struct MatchKey {
  uint64_t tag;
  const void* source;
};

struct MatchMask {
  struct Hash {
    size_t operator()(const MatchMask& mask) const;
  };

  uint64_t ignore;
  bool directed;

  uint64_t hash(const MatchKey& key) const;
  bool operator==(const MatchMask&) const = default;
};

// A null source takes any.
struct MatchPattern {
  MatchKey key;
  uint64_t ignore;

  MatchMask mask() const { return {ignore, key.source != nullptr}; }
  bool fits(const MatchKey& other) const {
    return ((key.tag ^ other.tag) & ~ignore) == 0 &&
           (key.source == nullptr || key.source == other.source);
  }
};

// A hash table of chains that keep their entries in the order added.
class HashIndex {
 public:
  struct Entry : ListNode<HashIndex> {
    uint64_t hash;
    void* owner;
  };
  using Chain = List<Entry, HashIndex>;

  // Sizes the table for `count` entries. Call it before the rest.
  void reserve(size_t count);
  void add(Entry& entry, uint64_t hash, void* owner);
  const Chain& chain(uint64_t hash) const { return chains_[hash & (size_ - 1)]; }

 private:
  std::unique_ptr<Chain[]> chains_;
  size_t size_ = 0;
};

class Posted : public ListNode<Posted> {
 public:
  explicit Posted(const MatchPattern& pattern, void* context = nullptr)
      : pattern_(pattern), context_(context) {}
  void* context() const { return context_; }
  const MatchPattern& pattern() const { return pattern_; }

 private:
  friend class PostedQueue;
  // Most receives never get these.
  struct Entries {
    explicit Entries(uint64_t its_age) : age(its_age) {}

    uint64_t age;
    HashIndex::Entry by_key;
    HashIndex::Entry by_context;
  };

  MatchPattern pattern_;
  void* context_;
  std::optional<Entries> entries_;
};

class PostedQueue {
 public:
  void add(Posted& posted) { all_.push_back(posted); }

  void remove(Posted& posted) {
    if (posted.entries_) [[unlikely]]
      unindex(posted);
    posted.unlink();
  }

  Posted* find(const MatchKey& key) {
    if (all_.empty()) return nullptr;
    return all_.front().pattern_.fits(key) ? &all_.front() : search(key);
  }

  // The oldest with this context, for a cancel.
  Posted* find_context(void* context);

  // Oldest first.
  const List<Posted, Posted>& all() const { return all_; }

 private:
  [[gnu::noinline]] Posted* search(MatchKey key);
  void index_new_entries();
  [[gnu::noinline]] void unindex(Posted& posted);

  List<Posted, Posted> all_;  // those in either index come first
  size_t indexed_ = 0;
  uint64_t next_age_ = 0;
  HashIndex index_;
  HashIndex contexts_;
  tsl::robin_map<MatchMask, size_t, MatchMask::Hash> masks_;  // how many in the index have each
};

}  // namespace weft::engine
