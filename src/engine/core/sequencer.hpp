#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "reliable/sequence_set.hpp"
#include "wire/session.hpp"

namespace weft::engine {

// On a link that may reorder and repeat frames: lets each of a peer's frames through once, and the
// ordered ones in order. Its methods throw wire::Violation for gaps that no link leaves.
class Sequencer {
 public:
  explicit Sequencer(wire::Position first = {}) : next_(first) {}

  // Every frame before this has been applied.
  wire::Position position() const { return next_; }

  // True if it is this ordered frame's turn. If that is yet to come, keeps a copy.
  bool admit(uint32_t number, ConstBytes frame) {
    if (number == next_.ordered) [[likely]]
      return true;
    hold(number, frame);
    return false;
  }

  // The ordered frame whose turn it was has been applied.
  void advance() { ++next_.ordered; }

  // The kept frame whose turn has come, if any.
  std::optional<std::vector<std::byte>> release();

  // True unless this unordered frame has come before.
  bool admit_unordered(uint32_t number) {
    if (number != next_.unordered || gaps_) [[unlikely]]
      return admit_beside_gap(number);
    ++next_.unordered;
    return true;
  }

  bool has_gaps() const { return gaps_ != nullptr; }
  void drop_gaps() { gaps_.reset(); }

 private:
  struct Gaps {
    tsl::robin_map<uint32_t, std::vector<std::byte>> held;
    size_t held_bytes = 0;
    reliable::SequenceSet unordered{0};
  };

  Gaps& gaps();
  void hold(uint32_t number, ConstBytes frame);
  bool admit_beside_gap(uint32_t number);
  void free_closed_gaps();

  wire::Position next_;
  std::unique_ptr<Gaps> gaps_;  // only during a gap: an idle peer must stay small
};

}  // namespace weft::engine
