#pragma once

#include <algorithm>

#include "base/environment.hpp"
#include "base/list.hpp"
#include "base/recycler.hpp"
#include "base/settings.hpp"
#include "base/timer_heap.hpp"
#include "engine/core/completion.hpp"
#include "engine/core/memory_budget.hpp"
#include "engine/core/token_table.hpp"
#include "engine/core/traffic.hpp"
#include "engine/limits.hpp"

namespace weft::engine {

class Peer;

// Tags of the lists that a peer can stand in.
struct Backlogged;
struct Throttled;
struct Unused;

// What the parts of one worker share, under its gate.
struct Commons {
  explicit Commons(Settings chosen, Environment its_environment = {})
      : copies(2 * std::clamp(chosen.unexpected_limit, kLeastStopLimit, SIZE_MAX / 2),
               "sends are being refused: the copies of those that wait for their receivers fill "
               "twice the limit on unexpected messages."),
        environment(its_environment),
        settings(std::move(chosen)) {}

  Time now() const { return environment.now(); }

  // Destroys an operation, which was made by the recycler with that size, and reports its failure.
  template <class T>
  void fail(T& operation, size_t size, Completion completion, const Failure& failure) noexcept {
    static_assert(sizeof(T) >= sizeof(CompletionStream::Spilled));
    if (reporter.failure_needs_block(completion.flags)) {
      operation.~T();
      recycler.disown(size);
      return reporter.fail(completion, failure, &operation);
    }
    recycler.destroy(operation, size);
    reporter.fail(completion, failure);
  }

  Reporter reporter;
  bool in_link = false;      // within a link's callback, where frames leave without a push
  bool leaving = false;      // the endpoint is closing: the caller's memory is out of bounds
  bool peer_to_peer = true;  // a link may reach device memory without staging it
  Time recently;             // a few milliseconds ago at most, whenever the caller starts something
  Recycler recycler;
  TokenTable tokens;

  List<Peer, Backlogged> backlog;  // have more to send, and get a turn at the next poll
  List<Peer, Unused> unused;       // have lost their last reference

  MemoryBudget copies;  // of the payloads of sends whose buffers are the caller's again
  TimerHeap reconnect_timers;
  size_t reconnects = 0;   // each has room in that heap
  TrafficByLink departed;  // of the peers that have been freed

  const Environment environment;
  const Settings settings;
};

// Sets `in_link` for a scope.
class InLink {
 public:
  explicit InLink(Commons& commons) : commons_(commons) { commons_.in_link = true; }
  InLink(const InLink&) = delete;
  InLink& operator=(const InLink&) = delete;
  ~InLink() { commons_.in_link = false; }

 private:
  Commons& commons_;
};

}  // namespace weft::engine
