#include "engine/completion.hpp"

#include "base/log.hpp"

namespace weft::engine {

void Wakeup::arm() {
  bell_.clear();
  armed_.store(true);
}

void Reporter::bind(uint64_t directions, CompletionStream* stream) {
  for (size_t i = 0; i < outlets_.size(); ++i) {
    if ((directions >> (kFirstBit + i) & 1) != 0) outlets_[i].stream = stream;
  }
}

void Reporter::bind(uint64_t directions, Counter* counter) {
  for (size_t i = 0; i < outlets_.size(); ++i) {
    if ((directions >> (kFirstBit + i) & 1) != 0) outlets_[i].counter = counter;
  }
}

void Reporter::fail(Completion completion, const Failure& failure) {
  add_failed_entry(completion, failure);
  if (Counter* counter = outlet(completion.flags).counter) counter->add(counter->failures, 1);
}

void Reporter::add_failed_entry(Completion completion, const Failure& failure) {
  CompletionStream* stream = outlet(completion.flags).stream;
  if (stream == nullptr) return log::info("no completion queue to report to: {}", failure.text);
  // With room made first, running out of memory cannot leave a failure without its entry.
  stream->entries.make_room();
  stream->failures.push_back(failure);
  completion.failed = true;
  add_entry(completion);
}

}  // namespace weft::engine
