#include "engine/sequencer.hpp"

#include "wire/frame.hpp"

namespace weft::engine {
namespace {

// Far above any link's window, so only a faulty peer gets there.
constexpr size_t kMostHeldBytes = 1024 * kMiB;

}  // namespace

void Sequencer::hold(uint32_t sequence, ConstBytes frame) {
  if (!held_) held_ = std::make_unique<Frames>();
  if (static_cast<int32_t>(sequence - next_) < 0 || held_->contains(sequence)) {
    wire::violation("a sequence number used twice");
  }
  if (held_bytes_ > kMostHeldBytes) wire::violation("a gap in the sequence that never closes");
  held_->try_emplace(sequence, frame.begin(), frame.end());
  held_bytes_ += frame.size();
}

std::optional<std::vector<std::byte>> Sequencer::release() {
  if (!held_) return std::nullopt;
  const auto found = held_->find(next_);
  if (found == held_->end()) return std::nullopt;
  std::vector<std::byte> frame = std::move(found.value());
  held_->erase(next_++);
  held_bytes_ -= frame.size();
  if (held_->empty()) held_.reset();
  return frame;
}

}  // namespace weft::engine
