#pragma once

#include <algorithm>
#include <bit>
#include <map>

#include "memory/range.hpp"

namespace weft::memory {

// Values by their ranges, which may overlap or repeat but are not empty. Ranges of like size share
// a bucket, which bounds how far before an address a range that reaches it can begin.
template <class Value>
class RangeIndex {
 public:
  void insert(Range range, Value value) {
    buckets_[size_class(range)].emplace(range.begin, Item{range.end, value});
  }

  void erase(Range range, Value value) {
    const auto bucket = buckets_.find(size_class(range));
    if (bucket == buckets_.end()) return;
    const auto [first, last] = bucket->second.equal_range(range.begin);
    const auto found = std::find_if(first, last, [&](const auto& item) {
      return item.second.end == range.end && item.second.value == value;
    });
    if (found != last) bucket->second.erase(found);
    if (bucket->second.empty()) buckets_.erase(bucket);
  }

  // Calls `accept` with the values that overlap `range`, until it returns true.
  template <class Accept>
  bool any_overlapping(Range range, Accept accept) const {
    for (const auto& [longest, bucket] : buckets_) {
      for (auto item = bucket.lower_bound(range.end); item != bucket.begin();) {
        --item;
        if (item->second.end > range.begin) {
          if (accept(item->second.value)) return true;
        } else if (range.begin - item->first >= longest) {
          break;
        }
      }
    }
    return false;
  }

 private:
  struct Item {
    uintptr_t end;
    Value value;
  };

  static size_t size_class(Range range) { return SIZE_MAX >> std::countl_zero(range.size() | 1); }

  std::map<size_t, std::multimap<uintptr_t, Item>> buckets_;
};

}  // namespace weft::memory
