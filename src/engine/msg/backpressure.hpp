// Keeps the memory of unexpected messages within FI_WEFT_UNEXPECTED_LIMIT, by throttling senders.
//
//   in use          a peer whose message arrives then       until
//   over half       sends only RTS frames                   a quarter is in use
//   over the limit  sends no messages, if it holds much     three quarters are, or it holds little
//
// The sender's fast path does no accounting, so what a link has in flight still arrives. A peer
// that holds little is never stopped, so one flood does not block the others.
#pragma once

#include "engine/core/memory_budget.hpp"
#include "engine/core/peer.hpp"

namespace weft::engine {

class Backpressure {
 public:
  explicit Backpressure(WorkerState& shared);

  void charge(Peer& sender, size_t bytes) noexcept {
    budget_.charge(bytes);
    sender.flow().charge(bytes);
    if (budget_.used() > payload_limit_) [[unlikely]]
      throttle(sender);
  }

  void refund(Peer& sender, size_t bytes) noexcept {
    budget_.refund(bytes);
    sender.flow().refund(bytes);
    if (!throttled_.empty() || budget_.throttling()) [[unlikely]]
      relax(sender);
  }

  MemoryBudget& budget() { return budget_; }

 private:
  [[gnu::noinline]] void throttle(Peer& sender) noexcept;
  [[gnu::noinline]] void relax(Peer& sender) noexcept;

  WorkerState& shared_;
  const size_t payload_limit_;
  MemoryBudget budget_;
  List<Peer, Throttled> throttled_;
};

}  // namespace weft::engine
