#include "engine/core/completion.hpp"

#include <new>

#include "base/log.hpp"

namespace weft::engine {

void Wakeup::arm() {
  event_.clear();
  armed_.store(true);
}

CompletionStream::~CompletionStream() {
  while (Spilled* spilled = spilled_.pop_front()) ::operator delete(spilled);
}

bool CompletionStream::make_room_for_failure() noexcept {
  try {
    entries.make_room();
    failures.make_room();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void CompletionStream::spill(void* block, const Completion& completion, int code) noexcept {
  ++spilled_count_;
  if (block != nullptr) {
    spilled_.push_back(*new (block) Spilled{{}, completion, code});
  } else {
    counted_ = {.flags = completion.flags & ~FI_MULTI_RECV};
    counted_code_ = code;
  }
  if (wakeup != nullptr) wakeup->notify();
}

const Completion* CompletionStream::next_failure() const {
  if (has_spilled()) return spilled_.empty() ? &counted_ : &spilled_.front().completion;
  return !entries.empty() && entries[0].failed ? &entries[0] : nullptr;
}

std::pair<Completion, Failure> CompletionStream::take_failure() {
  std::pair<Completion, Failure> result{*next_failure(), {counted_code_}};
  if (!has_spilled()) {
    result.second = std::move(failures.front());
    entries.pop_front();
    failures.pop_front();
    return result;
  }
  --spilled_count_;
  if (Spilled* spilled = spilled_.pop_front()) {
    result.second.code = spilled->code;
    ::operator delete(spilled);
  }
  return result;
}

template <class Change>
void CompletionRouter::change_routes(uint64_t directions, Change change) {
  for (size_t i = 0; i < routes_.size(); ++i) {
    if ((directions >> (kFirstBit + i) & 1) != 0) change(routes_[i]);
  }
}

void CompletionRouter::bind(uint64_t directions, CompletionStream& stream) {
  change_routes(directions, [&](Route& route) { route.stream = &stream; });
}

void CompletionRouter::bind(uint64_t directions, CounterValues& counter) {
  change_routes(directions, [&](Route& route) { route.counter = &counter; });
}

void CompletionRouter::unbind(uint64_t directions) {
  change_routes(directions, [](Route& route) { route = {}; });
}

void CompletionRouter::fail(Completion completion, const Failure& failure, void* block) noexcept {
  add_failed_entry(completion, failure, block);
  if (CounterValues* counter = route(completion.flags).counter) counter->add(counter->failures, 1);
}

void CompletionRouter::add_failed_entry(Completion completion, const Failure& failure,
                                        void* block) noexcept {
  CompletionStream* stream = route(completion.flags).stream;
  if (stream == nullptr && callback_ != nullptr)
    return callback_(callback_context_, completion, &failure);
  if (stream == nullptr) return log::info("no completion queue to report to: {}", failure.text);
  if (block != nullptr || !stream->make_room_for_failure()) {
    return stream->spill(block, completion, failure.code);
  }
  stream->failures.push_back(failure);
  completion.failed = true;
  add_entry(completion);
}

}  // namespace weft::engine
