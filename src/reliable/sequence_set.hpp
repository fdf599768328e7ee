#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::reliable {

// [begin, end)
struct Run {
  uint64_t begin;
  uint64_t end;

  bool operator==(const Run&) const = default;
};

// Every sequence below a floor, and runs above it. The runs ascend, with a gap before each.
class SequenceSet {
 public:
  explicit SequenceSet(uint64_t floor) : floor_(floor) {}

  void restart(uint64_t floor) {
    floor_ = floor;
    runs_.clear();
  }

  uint64_t floor() const { return floor_; }
  std::span<const Run> runs() const { return runs_; }

  uint64_t ceiling() const { return runs_.empty() ? floor_ : runs_.back().end; }

  void insert(Run run) {
    if (run.end <= floor_) return;
    if (run.begin <= floor_ && runs_.empty()) [[likely]] {
      floor_ = run.end;
    } else {
      merge(run);
    }
  }

  bool contains(uint64_t sequence) const { return present({sequence, sequence + 1}) != 0; }

  // How many sequences at the start of `run` are members, and how many are not.
  size_t present(Run run) const {
    if (run.end <= floor_) return run.end - run.begin;
    return run.begin >= ceiling() ? 0 : search_present(run);
  }
  size_t absent(Run run) const;

  void trim() { runs_.shrink_to_fit(); }

 private:
  void merge(Run run);
  size_t search_present(Run run) const;
  std::vector<Run>::const_iterator first_ending_after(uint64_t sequence) const;

  uint64_t floor_;
  std::vector<Run> runs_;
};

}  // namespace weft::reliable
