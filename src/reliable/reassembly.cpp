#include "reliable/reassembly.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace weft::reliable {

std::vector<std::byte> Reassembly::add(const wire::Fragment& fragment) {
  const wire::FragmentHeader& header = fragment.fixed;
  auto partial = std::find_if(partials_.begin(), partials_.end(), [&](const Partial& candidate) {
    return candidate.sequence == header.sequence && candidate.bytes.size() == header.total;
  });
  if (partial == partials_.end()) {
    if (partials_.size() == wire::kMaxPaths) partials_.erase(partials_.begin());
    const size_t count = (header.total + wire::kFragmentBytes - 1) / wire::kFragmentBytes;
    partials_.push_back({header.sequence, (1U << count) - 1, std::vector<std::byte>(header.total)});
    partial = partials_.end() - 1;
  }
  std::memcpy(&partial->bytes[header.index * wire::kFragmentBytes], fragment.bytes.data(),
              fragment.bytes.size());
  partial->missing &= ~(1U << header.index);
  if (partial->missing != 0) return {};
  std::vector<std::byte> whole = std::move(partial->bytes);
  partials_.erase(partial);
  return whole;
}

}  // namespace weft::reliable
