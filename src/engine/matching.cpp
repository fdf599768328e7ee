#include "engine/matching.hpp"

#include <algorithm>
#include <bit>

namespace weft::engine {
namespace {

uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
  return value ^ (value >> 32);
}

// The oldest of the items at the list's end for which `is_new` holds. Null if there is none.
template <class T, class IsNew>
T* first_newcomer(const List<T, T>& list, IsNew is_new) {
  T* first = nullptr;
  for (T* item = &list.back(); item != nullptr && is_new(*item); item = list.before(*item)) {
    first = item;
  }
  return first;
}

}  // namespace

uint64_t Shape::hash(const Label& label) const {
  return mix(mix(label.tag | ignore) + (directed ? reinterpret_cast<uintptr_t>(label.source) : 0));
}

void Chains::reserve(size_t count) {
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

void Chains::clear() {
  chains_.reset();
  size_ = 0;
}

void Chains::add(Entry& entry, uint64_t hash, void* owner) {
  entry.hash = hash;
  entry.owner = owner;
  chains_[hash & (size_ - 1)].push_back(entry);
}

Posted* PostedQueue::search(Label label) {
  index_newcomers();
  Posted* oldest = nullptr;
  for (const ShapeInUse& in_use : shapes_) {
    for (const Chains::Entry& entry : index_.chain(in_use.shape.hash(label))) {
      auto* posted = static_cast<Posted*>(entry.owner);
      if (!posted->pattern_.fits(label)) continue;
      if (oldest == nullptr || posted->age_ < oldest->age_) oldest = posted;
      break;
    }
  }
  return oldest;
}

void PostedQueue::index_newcomers() {
  index_.reserve(size_);
  Posted* posted = first_newcomer(all_, [](const Posted& item) { return !item.entry_.linked(); });
  for (; posted != nullptr; posted = all_.after(*posted)) {
    const Shape shape = posted->pattern_.shape();
    auto in_use = find_shape(shape);
    if (in_use == shapes_.end()) in_use = shapes_.insert(in_use, {shape, 0});
    ++in_use->count;
    index_.add(posted->entry_, shape.hash(posted->pattern_.label), posted);
  }
}

void PostedQueue::unindex(Posted& posted) {
  posted.entry_.unlink();
  const auto in_use = find_shape(posted.pattern_.shape());
  if (--in_use->count == 0) shapes_.erase(in_use);
}

std::vector<PostedQueue::ShapeInUse>::iterator PostedQueue::find_shape(const Shape& shape) {
  return std::find_if(shapes_.begin(), shapes_.end(),
                      [&](const ShapeInUse& in_use) { return in_use.shape == shape; });
}

Arrived* ArrivedQueue::search(const Pattern& pattern) {
  const Shape shape = pattern.shape();
  const size_t slot = index_for(shape);
  Chains& chains = indexes_[slot].chains;
  chains.reserve(size_);
  Arrived* arrived =
      first_newcomer(all_, [&](const Arrived& item) { return !item.entries_[slot].linked(); });
  for (; arrived != nullptr; arrived = all_.after(*arrived)) {
    chains.add(arrived->entries_[slot], shape.hash(arrived->label_), arrived);
  }
  for (const Chains::Entry& entry : chains.chain(shape.hash(pattern.label))) {
    auto* candidate = static_cast<Arrived*>(entry.owner);
    if (pattern.fits(candidate->label_)) return candidate;
  }
  return nullptr;
}

size_t ArrivedQueue::index_for(const Shape& shape) {
  auto* index = std::find_if(indexes_.begin(), indexes_.end(),
                             [&](const Index& candidate) { return candidate.shape == shape; });
  if (index == indexes_.end()) {
    index = std::min_element(indexes_.begin(), indexes_.end(), [](const Index& a, const Index& b) {
      return a.last_use < b.last_use;
    });
    index->chains.clear();
    index->shape = shape;
  }
  index->last_use = ++searches_;
  return static_cast<size_t>(index - indexes_.begin());
}

}  // namespace weft::engine
