#include "engine/core/sequencer.hpp"

#include "wire/frame.hpp"
#include "wire/packet.hpp"

namespace weft::engine {
namespace {

// Far above any link's window, so only a faulty peer gets there.
constexpr size_t kMostHeldBytes = 1024 * kMiB;
constexpr size_t kMostUnorderedGaps = 65536;

}  // namespace

Sequencer::Gaps& Sequencer::gaps() {
  if (!gaps_) {
    gaps_ = std::make_unique<Gaps>();
    gaps_->unordered = reliable::SequenceSet(next_.unordered);
  }
  return *gaps_;
}

void Sequencer::hold(uint32_t number, ConstBytes frame) {
  if (wire::precedes(number, next_.ordered)) return;
  Gaps& state = gaps();
  if (state.held_bytes > kMostHeldBytes) wire::violation("a gap in the sequence that never closes");
  if (state.held.try_emplace(number, frame.begin(), frame.end()).second) {
    state.held_bytes += frame.size();
  }
}

std::optional<std::vector<std::byte>> Sequencer::release() {
  if (!gaps_) return std::nullopt;
  const auto found = gaps_->held.find(next_.ordered);
  if (found == gaps_->held.end()) return std::nullopt;
  std::vector<std::byte> frame = std::move(found.value());
  gaps_->held.erase(next_.ordered);
  gaps_->held_bytes -= frame.size();
  free_closed_gaps();
  return frame;
}

bool Sequencer::admit_beside_gap(uint32_t number) {
  if (wire::precedes(number, next_.unordered)) return false;
  reliable::SequenceSet& arrived = gaps().unordered;
  const uint64_t sequence = wire::widen(number, arrived.floor());
  if (arrived.contains(sequence)) return false;
  if (arrived.runs().size() > kMostUnorderedGaps) wire::violation("gaps that never close");
  arrived.insert({sequence, sequence + 1});
  next_.unordered = static_cast<uint32_t>(arrived.floor());
  free_closed_gaps();
  return true;
}

void Sequencer::free_closed_gaps() {
  if (gaps_->held.empty() && gaps_->unordered.runs().empty()) gaps_.reset();
}

}  // namespace weft::engine
