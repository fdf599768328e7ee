#include <sched.h>

#include <algorithm>

#include "base/padded.hpp"
#include "client/context/context_state.hpp"

namespace weft::client {
namespace {

constexpr Duration kCheckInterval = 250ms;  // of the checks for silent and removed peers
constexpr size_t kStepsPerClock = 64;
constexpr Duration kSpinBeforeYield = 20us;
constexpr Duration kSpinBeforeSleep = 200us;
constexpr Duration kLinger = 500ms;

class ScopedFlag {
 public:
  explicit ScopedFlag(bool& flag) : flag_(flag) { flag_ = true; }
  ~ScopedFlag() { flag_ = false; }

 private:
  bool& flag_;
};

}  // namespace

void ContextState::check_not_dispatching() const {
  if (dispatching_) [[unlikely]] {
    fail(Code::kInvalidArgument,
         "a handler or callback may not wait on its own context or progress it: use Request::then");
  }
}

inline void ContextState::frame_sent(FrameBuffer& buffer, int error) {
  if (const auto header = load<AmHeader>(buffer.bytes.data()); header.kind == AmOpcode::kPing) {
    receiver_.ping_sent(header.stream, error);
  } else {
    sender_.frame_sent(buffer.stream, error);
  }
  frames_.sent(buffer);
}

inline void ContextState::on_completion(const fi_cq_msg_entry& entry) {
  auto* posted = static_cast<OpContext*>(entry.op_context);
  if (posted == nullptr) return;
  if (posted->kind == OpContext::Kind::kAccess) {
    return rma_.completed(static_cast<RequestState&>(*posted));
  }
  auto& buffer = static_cast<FrameBuffer&>(*posted);
  if (posted->kind == OpContext::Kind::kSend) return frame_sent(buffer, 0);
  if (entry.len >= sizeof(AmHeader)) {
    const auto header = load<AmHeader>(buffer.bytes.data());
    if (header.kind < AmOpcode::kConfirm) {
      try {
        receiver_.on_frame(header, {&buffer.bytes[sizeof header], entry.len - sizeof header});
      } catch (const std::bad_alloc&) {
        exceptions_.keep_current();  // the sender's probes find the frame missing
      }
    } else if (header.kind < AmOpcode::kPing) {
      sender_.on_answer(header);
    }
  }
  frames_.post_receive(buffer);
}

[[gnu::cold]] void ContextState::on_error() {
  Padded<fi_cq_err_entry> padded;
  fi_cq_err_entry& entry = padded.known;
  if (fi_cq_readerr(queue_, &entry, 0) != 1) return;
  auto* posted = static_cast<OpContext*>(entry.op_context);
  if (posted == nullptr) return;  // an inject's, which a probe will follow up
  const int error = entry.err != 0 ? std::abs(entry.err) : FI_EOTHER;
  if (posted->kind == OpContext::Kind::kAccess) {
    const bool has_text = domain_.is_weft() && entry.err_data != nullptr;
    return rma_.failed(static_cast<RequestState&>(*posted), error,
                       has_text
                           ? fi_cq_strerror(queue_, entry.prov_errno, entry.err_data, nullptr, 0)
                           : reason_for(error));
  }
  auto& buffer = static_cast<FrameBuffer&>(*posted);
  if (posted->kind == OpContext::Kind::kReceive) return frames_.post_receive(buffer);
  frame_sent(buffer, error);
}

// Returns whether anything happened.
bool ContextState::step(int sleep_ms) {
  const ScopedFlag dispatching(dispatching_);
  bool busy = handled_entries_ != read_entries_;
  if (!busy) {
    const ssize_t count = sleep_ms == 0
                              ? fi_cq_read(queue_, entries_.data(), kBatch)
                              : fi_cq_sread(queue_, entries_.data(), kBatch, nullptr, sleep_ms);
    busy = count > 0 || count == -FI_EAVAIL;
    if (count > 0) {
      handled_entries_ = 0;
      read_entries_ = count;
    } else if (count == -FI_EAVAIL) {
      on_error();
    } else if (count != -FI_EAGAIN && count != -FI_EINTR) {
      check(count, "read the completion queue");
    }
  }
  while (handled_entries_ != read_entries_) on_completion(entries_[handled_entries_++]);
  receiver_.send_confirmations();
  frames_.retry_receives();
  if (!routes_.backlog().empty()) retry_backlog();
  if (--steps_until_clock_ == 0) [[unlikely]]
    run_timers();
  if (requests_->has_callbacks()) {
    callbacks_run_ += requests_->run_callbacks(exceptions_);
    busy = true;
  }
  return busy;
}

void ContextState::retry_backlog() {
  for (PeerRoute& route : routes_.backlog()) {
    frames_.retry_controls(route);
    rma_.retry(route);
    sender_.retry(route);
    if (route.waiting_controls.empty() && route.waiting_accesses.empty() &&
        route.waiting_messages.empty()) {
      routes_.backlog().remove(route);
    }
  }
}

// If the program polls seldom, every poll reads the clock, so that time-outs are not late.
[[gnu::noinline]] void ContextState::run_timers() {
  const Time now = Clock::now();
  steps_until_clock_ = now - std::exchange(last_clock_, now) < 1ms ? kStepsPerClock : 1;
  if (now >= next_check_) check_routes(now);
}

void ContextState::check_routes(Time now) {
  // Time that the program spent elsewhere does not count as a peer's silence.
  const Duration elapsed = std::min<Duration>(now - last_check_, 2 * kCheckInterval);
  last_check_ = now;
  next_check_ = now + kCheckInterval;

  bool any_posted = false;
  routes_.for_each([&](const PeerRoute& route) { any_posted |= !route.posted_accesses.empty(); });

  // Only routes that the sweep saw as removed may go: another thread can remove one at any time.
  std::vector<PeerRoute*> removed;
  routes_.for_each([&](PeerRoute& route) {
    check_route(route, elapsed, any_posted);
    if (route.removed()) removed.push_back(&route);
  });
  receiver_.sweep(elapsed);
  for (PeerRoute* route : removed) {
    if (route->unfinished == 0) sender_.close(*route);
    if (route->idle()) routes_.erase(*route);
  }
  registrar_.collect();
}

void ContextState::check_route(PeerRoute& route, Duration elapsed, bool any_posted) {
  if (const int error = route.stream.error) {
    sender_.fail_all(route, code_of(error), reason_for(error));
  }
  const bool heard = std::exchange(route.heard, false);
  route.silence = heard || route.idle() ? Duration() : route.silence + elapsed;

  // Weft fails a dead peer's accesses by itself. While an access is posted, frames may be queued
  // behind it or lack room, so silence does not count toward the time-out.
  if (domain_.is_weft() &&
      (!route.posted_accesses.empty() || (any_posted && route.stream.in_flight == 0))) {
    if (std::exchange(route.silence, {}) != Duration()) sender_.probe(route);
  } else if (peer_timeout_ != Duration() && route.silence >= peer_timeout_) {
    const std::string reason = fmt::format(
        "the peer gave no sign of life for {:g} s: it is dead, or is not progressing its context",
        std::chrono::duration<double>(peer_timeout_).count());
    rma_.fail_all(route, reason);
    sender_.fail_all(route, Code::kPeerLost, reason);
    route.waiting_controls = {};
    route.silence = {};
  } else if (route.silence >= kCheckInterval) {
    sender_.probe(route);
  }
}

// Sleeps only on Weft: a wait object slows other providers down even while nobody sleeps.
template <class Done>
bool ContextState::wait(Duration timeout, Done done) {
  check_not_dispatching();
  if (done()) return true;
  const bool timed = timeout != kForever;
  const Time start = timed ? Clock::now() : Time();
  Time idle_since = kNever;
  for (int sleep_ms = 0;;) {
    const bool busy = step(std::exchange(sleep_ms, 0));
    if (done()) return true;
    if (busy) idle_since = kNever;
    if (busy && !timed) continue;

    const Time now = Clock::now();
    if (timed && now - start >= timeout) return false;
    const Duration left = timed ? timeout - (now - start) : kForever;
    if (now >= next_check_) steps_until_clock_ = 1;
    idle_since = std::min(idle_since, now);
    if (!domain_.is_weft()) {
      if (now - idle_since > kSpinBeforeYield) sched_yield();
    } else if (now - idle_since > kSpinBeforeSleep) {
      const Duration nap = routes_.backlog().empty() ? kCheckInterval / 4 : 1ms;
      sleep_ms = static_cast<int>(std::min(left, nap) / 1ms);
    }
  }
}

size_t ContextState::poll() {
  check_not_dispatching();
  const size_t before = dispatched();
  step(0);
  rethrow();
  return dispatched() - before;
}

size_t ContextState::poll_for(Duration timeout) {
  const size_t before = dispatched();
  wait(timeout, [&] { return dispatched() != before || !exceptions_.empty(); });
  rethrow();
  return dispatched() - before;
}

void ContextState::advance_for(Duration timeout) {
  wait(timeout, [] { return false; });
}

bool ContextState::await(const RequestState& request, Duration timeout) {
  return wait(timeout, [&] { return request.done; });
}

bool ContextState::await_all(Duration timeout) {
  const bool done = wait(timeout, [&] {
    sender_.ask_all_to_confirm();
    return requests_->unfinished() == 0 && !requests_->has_callbacks();
  });
  if (!done) return false;
  rethrow();
  requests_->report_failures();
  return true;
}

bool ContextState::await_all(Peer peer, Duration timeout) {
  const bool done = wait(timeout, [&] {
    PeerRoute* route = routes_.existing(peer);
    if (route != nullptr) sender_.ask_to_confirm(*route);
    return (route == nullptr || route->unfinished == 0) && !requests_->has_callbacks();
  });
  if (done) requests_->report_failures(peer);
  return done;
}

[[gnu::noinline]] PeerRoute& ContextState::await_room(Peer peer) {
  wait(kForever, [&] { return room_toward(peer); });
  return routes_.to(peer);
}

void ContextState::linger() noexcept try {
  receiver_.confirm_everything();
  for (const Time end = Clock::now() + kLinger; Clock::now() < end; sched_yield()) {
    bool unsent = false;
    for (PeerRoute& route : routes_.backlog()) {
      frames_.retry_controls(route);
      unsent |= !route.waiting_controls.empty();
    }
    if (fi_cq_read(queue_, entries_.data(), kBatch) == -FI_EAVAIL) {
      Padded<fi_cq_err_entry> ignored;
      fi_cq_readerr(queue_, &ignored.known, 0);
    }
    if (!unsent) return;
  }
} catch (const std::exception&) {
  // Out of memory: peers will report their last messages as lost.
}

}  // namespace weft::client
