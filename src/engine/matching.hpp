// Which receive takes which message: always the oldest that fits.
//
// Both queues try their oldest entry first, so traffic that arrives in the order it was asked for
// is never hashed. Only a miss there builds indexes, and they keep a search independent of how many
// other entries wait. Masks rule out one table keyed by tag, so there is one key for each Shape in
// use; MPI has at most a handful.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/list.hpp"

namespace weft::engine {

// What a message shows. The source is only compared.
struct Label {
  uint64_t tag;
  const void* source;
};

// Which parts of a label a receive looks at.
struct Shape {
  uint64_t ignore;
  bool directed;

  uint64_t hash(const Label& label) const;
  bool operator==(const Shape&) const = default;
};

// What a receive asks for. A null source takes any.
struct Pattern {
  Label label;
  uint64_t ignore;

  Shape shape() const { return {ignore, label.source != nullptr}; }
  bool fits(const Label& other) const {
    return ((label.tag ^ other.tag) & ~ignore) == 0 &&
           (label.source == nullptr || label.source == other.source);
  }
};

// A hash table of chains that keep their entries in the order added.
class Chains {
 public:
  struct Entry : ListNode<Chains> {
    uint64_t hash;
    void* owner;
  };
  using Chain = List<Entry, Chains>;

  // Sizes the table for `count` entries. Call it before the rest.
  void reserve(size_t count);
  void clear();
  void add(Entry& entry, uint64_t hash, void* owner);
  const Chain& chain(uint64_t hash) const { return chains_[hash & (size_ - 1)]; }

 private:
  std::unique_ptr<Chain[]> chains_;
  size_t size_ = 0;
};

class Posted : public ListNode<Posted> {
 public:
  explicit Posted(const Pattern& pattern) : pattern_(pattern) {}
  const Pattern& pattern() const { return pattern_; }

 private:
  friend class PostedQueue;
  Pattern pattern_;
  uint64_t age_;
  Chains::Entry entry_;
};

class PostedQueue {
 public:
  void add(Posted& posted) {
    posted.age_ = next_age_++;
    all_.push_back(posted);
    ++size_;
  }

  void remove(Posted& posted) {
    if (posted.entry_.linked()) unindex(posted);
    posted.unlink();
    --size_;
  }

  Posted* find(const Label& label) {
    if (all_.empty()) return nullptr;
    return all_.front().pattern_.fits(label) ? &all_.front() : search(label);
  }

  // Oldest first.
  const List<Posted, Posted>& all() const { return all_; }

 private:
  struct ShapeInUse {
    Shape shape;
    size_t count;
  };

  [[gnu::noinline]] Posted* search(Label label);
  void index_newcomers();
  [[gnu::noinline]] void unindex(Posted& posted);
  std::vector<ShapeInUse>::iterator find_shape(const Shape& shape);

  List<Posted, Posted> all_;  // those in the index come first
  size_t size_ = 0;
  uint64_t next_age_ = 0;
  Chains index_;
  std::vector<ShapeInUse> shapes_;
};

class Arrived : public ListNode<Arrived> {
 public:
  explicit Arrived(const Label& label) : label_(label) {}
  const Label& label() const { return label_; }

 private:
  friend class ArrivedQueue;
  static constexpr size_t kIndexes = 4;

  Label label_;
  std::array<Chains::Entry, kIndexes> entries_;
};

class ArrivedQueue {
 public:
  void add(Arrived& arrived) {
    all_.push_back(arrived);
    ++size_;
  }

  void remove(Arrived& arrived) {
    for (Chains::Entry& entry : arrived.entries_) entry.unlink();
    arrived.unlink();
    --size_;
  }

  Arrived* find(const Pattern& pattern) {
    if (all_.empty()) return nullptr;
    return pattern.fits(all_.front().label_) ? &all_.front() : search(pattern);
  }

  // Oldest first.
  const List<Arrived, Arrived>& all() const { return all_; }
  size_t size() const { return size_; }

 private:
  // Holds the oldest messages, up to the last search with its shape.
  struct Index {
    Shape shape{};
    uint64_t last_use = 0;
    Chains chains;
  };

  Arrived* search(const Pattern& pattern);
  size_t index_for(const Shape& shape);

  List<Arrived, Arrived> all_;
  size_t size_ = 0;
  uint64_t searches_ = 0;
  std::array<Index, Arrived::kIndexes> indexes_;
};

}  // namespace weft::engine
