#include <sched.h>

#include <algorithm>

#include "base/padded.hpp"
#include "client/context/worker.hpp"

namespace weft::client {
namespace {

constexpr Duration kLookInterval = 250ms;  // of the checks for silent and removed peers
constexpr size_t kStepsPerClock = 64;
constexpr Duration kSpinBeforeYield = 20us;
constexpr Duration kSpinBeforeSleep = 200us;
constexpr Duration kLinger = 500ms;

class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  ~Raised() { flag_ = false; }

 private:
  bool& flag_;
};

}  // namespace

void Worker::refuse_within_dispatch() const {
  if (dispatching_) [[unlikely]] {
    fail(Code::kInvalidArgument,
         "a handler or callback may not wait on its own context or progress it: use Request::then");
  }
}

inline void Worker::frame_sent(FrameBuffer& buffer, int error) {
  if (const auto header = load<FrameHeader>(buffer.bytes.data()); header.kind == FrameKind::kPing) {
    inbox_.ping_sent(header.stream, error);
  } else {
    outbox_.frame_sent(buffer.stream, error);
  }
  courier_.sent(buffer);
}

inline void Worker::take_completion(const fi_cq_msg_entry& entry) {
  auto* posting = static_cast<Posting*>(entry.op_context);
  if (posting == nullptr) return;
  if (posting->kind == Posting::Kind::kAccess) {
    return accessor_.completed(static_cast<Operation&>(*posting));
  }
  auto& buffer = static_cast<FrameBuffer&>(*posting);
  if (posting->kind == Posting::Kind::kSend) return frame_sent(buffer, 0);
  if (entry.len >= sizeof(FrameHeader)) {
    const auto header = load<FrameHeader>(buffer.bytes.data());
    if (header.kind < FrameKind::kConfirm) {
      try {
        inbox_.take(header, {&buffer.bytes[sizeof header], entry.len - sizeof header});
      } catch (const std::bad_alloc&) {
        thrown_.keep_current();  // the sender's probes find the frame missing
      }
    } else if (header.kind < FrameKind::kPing) {
      outbox_.take_answer(header);
    }
  }
  courier_.post_receive(buffer);
}

[[gnu::cold]] void Worker::take_error() {
  Padded<fi_cq_err_entry> padded;
  fi_cq_err_entry& entry = padded.known;
  if (fi_cq_readerr(queue_, &entry, 0) != 1) return;
  auto* posting = static_cast<Posting*>(entry.op_context);
  if (posting == nullptr) return;  // an inject's, which a probe will follow up
  const int error = entry.err != 0 ? std::abs(entry.err) : FI_EOTHER;
  if (posting->kind == Posting::Kind::kAccess) {
    const bool has_text = domain_.is_weft() && entry.err_data != nullptr;
    return accessor_.failed(
        static_cast<Operation&>(*posting), error,
        has_text ? fi_cq_strerror(queue_, entry.prov_errno, entry.err_data, nullptr, 0)
                 : reason_for(error));
  }
  auto& buffer = static_cast<FrameBuffer&>(*posting);
  if (posting->kind == Posting::Kind::kReceive) return courier_.post_receive(buffer);
  frame_sent(buffer, error);
}

// Returns whether anything happened.
bool Worker::step(int sleep_ms) {
  const Raised dispatching(dispatching_);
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
      take_error();
    } else if (count != -FI_EAGAIN && count != -FI_EINTR) {
      check(count, "read the completion queue");
    }
  }
  while (handled_entries_ != read_entries_) take_completion(entries_[handled_entries_++]);
  inbox_.send_confirmations();
  courier_.retry_receives();
  if (!routes_.backlog().empty()) retry_backlog();
  if (--steps_until_clock_ == 0) [[unlikely]]
    watch_clock();
  if (operations_->has_callbacks()) {
    callbacks_run_ += operations_->run_callbacks(thrown_);
    busy = true;
  }
  return busy;
}

void Worker::retry_backlog() {
  for (Route& route : routes_.backlog()) {
    courier_.retry_controls(route);
    accessor_.retry(route);
    outbox_.retry(route);
    if (route.waiting_controls.empty() && route.waiting_accesses.empty() &&
        route.waiting_messages.empty()) {
      routes_.backlog().remove(route);
    }
  }
}

// A program that polls seldom has the clock read every time, so that its time-outs are not late.
[[gnu::noinline]] void Worker::watch_clock() {
  const Time now = Clock::now();
  steps_until_clock_ = now - std::exchange(last_clock_, now) < 1ms ? kStepsPerClock : 1;
  if (now >= next_look_) look_after_routes(now);
}

void Worker::look_after_routes(Time now) {
  // Time that the program spent elsewhere is not held against its peers.
  const Duration elapsed = std::min<Duration>(now - last_look_, 2 * kLookInterval);
  last_look_ = now;
  next_look_ = now + kLookInterval;

  bool any_posted = false;
  routes_.for_each([&](const Route& route) { any_posted |= !route.posted_accesses.empty(); });

  // Only routes that the sweep saw as removed may go, and another thread can remove one any time.
  std::vector<Route*> removed;
  routes_.for_each([&](Route& route) {
    look_after(route, elapsed, any_posted);
    if (route.removed()) removed.push_back(&route);
  });
  inbox_.sweep(elapsed);
  for (Route* route : removed) {
    if (route->unfinished == 0) outbox_.close(*route);
    if (route->idle()) routes_.erase(*route);
  }
  registrar_.collect();
}

void Worker::look_after(Route& route, Duration elapsed, bool any_posted) {
  if (const int error = route.stream.error) {
    outbox_.give_up(route, code_of(error), reason_for(error));
  }
  const bool heard = std::exchange(route.heard, false);
  route.silence = heard || route.idle() ? Duration() : route.silence + elapsed;

  // Weft fails a dead peer's accesses by itself. While an access is posted, frames may be queued
  // behind it or lack room, so silence does not count toward the time-out.
  if (domain_.is_weft() &&
      (!route.posted_accesses.empty() || (any_posted && route.stream.with_provider == 0))) {
    if (std::exchange(route.silence, {}) != Duration()) outbox_.probe(route);
  } else if (peer_timeout_ != Duration() && route.silence >= peer_timeout_) {
    const std::string reason = fmt::format(
        "the peer gave no sign of life for {:g} s: it is dead, or is not progressing its context",
        std::chrono::duration<double>(peer_timeout_).count());
    accessor_.give_up(route, reason);
    outbox_.give_up(route, Code::kPeerLost, reason);
    route.waiting_controls = {};
    route.silence = {};
  } else if (route.silence >= kLookInterval) {
    outbox_.probe(route);
  }
}

// Sleeps only on Weft: a wait object slows other providers down even while nobody sleeps.
template <class Done>
bool Worker::wait(Duration timeout, Done done) {
  refuse_within_dispatch();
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
    if (now >= next_look_) steps_until_clock_ = 1;
    idle_since = std::min(idle_since, now);
    if (!domain_.is_weft()) {
      if (now - idle_since > kSpinBeforeYield) sched_yield();
    } else if (now - idle_since > kSpinBeforeSleep) {
      const Duration nap = routes_.backlog().empty() ? kLookInterval / 4 : 1ms;
      sleep_ms = static_cast<int>(std::min(left, nap) / 1ms);
    }
  }
}

size_t Worker::poll() {
  refuse_within_dispatch();
  const size_t before = dispatched();
  step(0);
  rethrow();
  return dispatched() - before;
}

size_t Worker::poll_for(Duration timeout) {
  const size_t before = dispatched();
  wait(timeout, [&] { return dispatched() != before || !thrown_.empty(); });
  rethrow();
  return dispatched() - before;
}

void Worker::advance_for(Duration timeout) {
  wait(timeout, [] { return false; });
}

bool Worker::await(const Operation& operation, Duration timeout) {
  return wait(timeout, [&] { return operation.done; });
}

bool Worker::await_all(Duration timeout) {
  const bool done = wait(timeout, [&] {
    outbox_.hurry_all();
    return operations_->unfinished() == 0 && !operations_->has_callbacks();
  });
  if (!done) return false;
  rethrow();
  operations_->report_failures();
  return true;
}

bool Worker::await_all(Peer peer, Duration timeout) {
  const bool done = wait(timeout, [&] {
    Route* route = routes_.existing(peer);
    if (route != nullptr) outbox_.hurry(*route);
    return (route == nullptr || route->unfinished == 0) && !operations_->has_callbacks();
  });
  if (done) operations_->report_failures(peer);
  return done;
}

[[gnu::noinline]] Route& Worker::await_room(Peer peer) {
  wait(kForever, [&] { return room_toward(peer); });
  return routes_.to(peer);
}

void Worker::linger() noexcept try {
  inbox_.confirm_everything();
  for (const Time end = Clock::now() + kLinger; Clock::now() < end; sched_yield()) {
    bool owing = false;
    for (Route& route : routes_.backlog()) {
      courier_.retry_controls(route);
      owing |= !route.waiting_controls.empty();
    }
    if (fi_cq_read(queue_, entries_.data(), kBatch) == -FI_EAVAIL) {
      Padded<fi_cq_err_entry> ignored;
      fi_cq_readerr(queue_, &ignored.known, 0);
    }
    if (!owing) return;
  }
} catch (const std::exception&) {
  // Out of memory: peers will report their last messages as lost.
}

}  // namespace weft::client
