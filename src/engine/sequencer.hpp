#pragma once

#include <tsl/robin_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.hpp"

namespace weft::engine {

// Restores the order of one peer's sequenced frames, on a link that does not keep it.
class Sequencer {
 public:
  explicit Sequencer(uint32_t first = 0) : next_(first) {}

  // True if it is this frame's turn. Otherwise keeps a copy. Throws wire::Violation.
  bool admit(uint32_t sequence, ConstBytes frame) {
    if (sequence != next_) [[unlikely]] {
      hold(sequence, frame);
      return false;
    }
    ++next_;
    return true;
  }

  bool holding() const { return held_bytes_ != 0; }

  // The kept frame whose turn has come, if any.
  std::optional<std::vector<std::byte>> release();

 private:
  using Frames = tsl::robin_map<uint32_t, std::vector<std::byte>>;

  void hold(uint32_t sequence, ConstBytes frame);

  uint32_t next_;
  size_t held_bytes_ = 0;
  std::unique_ptr<Frames> held_;  // only while there is a gap: an idle peer must stay small
};

}  // namespace weft::engine
