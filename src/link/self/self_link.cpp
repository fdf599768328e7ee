#include "link/self/self_link.hpp"

#include <algorithm>
#include <utility>

namespace weft::link::self {
namespace {

constexpr size_t kBatchSize = 64 * kKiB;
constexpr LinkTraits kTraits{
    .name = "self", .ordered = true, .commit_delivers = true, .eager_limit = 32 * kKiB};

}  // namespace

SelfLink::SelfLink(Host& host, const wire::Name& name) : Link(kTraits), host_(host), name_(name) {}

Channel* SelfLink::connect(const wire::Name& peer, const wire::SessionState& state,
                           Duration /*timeout*/) {
  if (peer != name_) return nullptr;
  filling_.bytes.resize(kBatchSize);
  delivering_.bytes.resize(kBatchSize);
  connect_state_ = state;
  open_ = owes_writable_ = true;
  set_busy(true);
  return this;
}

Bytes SelfLink::reserve(size_t least, size_t most) {
  const size_t start = filling_.used + sizeof(size_t);
  if (start + least > kBatchSize) {
    owes_writable_ = true;
    return {};
  }
  return {&filling_.bytes[start], std::min(most, kBatchSize - start)};
}

void SelfLink::commit(size_t size) {
  store(&filling_.bytes[filling_.used], size);
  filling_.used += sizeof size + size;
  set_busy(true);
}

void SelfLink::close(CloseCause /*cause*/, const wire::FinalState& /*final_state*/) {
  connect_state_.reset();
  open_ = owes_writable_ = false;
  filling_.used = 0;
}

bool SelfLink::poll() {
  set_busy(false);
  if (const auto own = std::exchange(connect_state_, std::nullopt)) host_.on_connected(*this, *own);
  std::swap(filling_, delivering_);
  ConstBytes rest(delivering_.bytes.data(), std::exchange(delivering_.used, 0));
  while (open_ && !rest.empty()) {
    const auto size = load<size_t>(rest.data());
    host_.on_frame(*this, rest.subspan(sizeof size, size));
    rest = rest.subspan(sizeof size + size);
  }
  if (std::exchange(owes_writable_, false)) host_.on_writable(*this);
  return true;
}

Time SelfLink::prepare_to_sleep(Time now) {
  return busy() ? now : kNever;
}

}  // namespace weft::link::self
