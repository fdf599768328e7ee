#include "reliable/sequence_set.hpp"

#include <algorithm>

namespace weft::reliable {

std::vector<Run>::const_iterator SequenceSet::first_ending_after(uint64_t sequence) const {
  return std::partition_point(runs_.begin(), runs_.end(),
                              [sequence](const Run& run) { return run.end <= sequence; });
}

void SequenceSet::merge(Run run) {
  if (!runs_.empty() && run.begin == runs_.back().end) {
    runs_.back().end = run.end;
    return;
  }
  const bool joins_floor = run.begin <= floor_;
  const auto first = joins_floor ? runs_.cbegin() : first_ending_after(run.begin - 1);
  auto last = first;
  for (; last != runs_.cend() && last->begin <= run.end; ++last) {
    run = {std::min(run.begin, last->begin), std::max(run.end, last->end)};
  }
  if (joins_floor) {
    floor_ = run.end;
    runs_.erase(first, last);
  } else if (first == last) {
    runs_.insert(first, run);
  } else {
    runs_[first - runs_.cbegin()] = run;
    runs_.erase(first + 1, last);
  }
}

size_t SequenceSet::search_present(Run run) const {
  if (run.begin < floor_) return floor_ - run.begin;
  const auto found = first_ending_after(run.begin);
  return found->begin <= run.begin ? std::min(found->end, run.end) - run.begin : 0;
}

size_t SequenceSet::absent(Run run) const {
  if (run.begin < floor_) return 0;
  const auto found = first_ending_after(run.begin);
  if (found == runs_.end()) return run.end - run.begin;
  return std::clamp(found->begin, run.begin, run.end) - run.begin;
}

}  // namespace weft::reliable
