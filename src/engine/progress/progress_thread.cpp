#include "engine/progress/progress_thread.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/resources.hpp"
#include "engine/worker.hpp"

namespace weft::engine {
namespace {

constexpr Duration kLeastExitWait = 20ms;
constexpr Duration kLongestPass = 1s;
constexpr int kPollsPerPass = 64;

thread_local bool on_helper_thread = false;

}  // namespace

bool Helper::is_calling_thread() {
  return on_helper_thread;
}

// A busy helper takes its mutex again at once, so others announce themselves.
std::unique_lock<std::mutex> Helper::visit() {
  ++visitors_;
  std::unique_lock lock(mutex_);
  --visitors_;
  wake();
  return lock;
}

// Not locked if the thread is stuck, as in a driver's call.
std::unique_lock<std::mutex> Helper::visit_by(Time deadline) {
  const Time give_up = std::max(deadline, Clock::now() + kLongestPass);
  ++visitors_;
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!lock.try_lock() && Clock::now() < give_up) std::this_thread::sleep_for(100us);
  --visitors_;
  wake();
  return lock;
}

void Helper::add(Worker& worker) {
  const auto lock = visit();
  if (!thread_.joinable() && !stopping_) thread_ = start_thread("weft-helper", [this] { run(); });
  wards_.push_back({.worker = &worker});
}

void Helper::remove(Worker& worker) {
  const auto lock = visit();
  std::erase_if(wards_, [&](const Ward& ward) { return ward.worker == &worker; });
}

void Helper::stop() {
  {
    const auto lock = visit();
    stopping_ = true;
  }
  if (thread_.joinable()) thread_.join();
}

void Helper::run() {
  on_helper_thread = true;
  while (true) {
    while (visitors_.load() != 0) std::this_thread::yield();
    Time deadline;
    try {
      const std::lock_guard lock(mutex_);
      if (stopping_) return;
      deadline = look_after_wards();
    } catch (const std::exception& error) {
      log::warn("the helper thread will try again after: {}", error.what());
      watched_.clear();
      deadline = Clock::now() + Watchdog::kLongPatience;
    }
    wait_readable(watched_, deadline);
  }
}

// `watched_` comes with the results of the last sleep, and leaves ready for the next.
Time Helper::look_after_wards() {
  if (!watched_.empty() && watched_[0].revents != 0) bell_.clear();
  const Time now = Clock::now();
  for (Ward& ward : wards_) {
    const Worker& worker = *ward.worker;
    ward.adopted = ward.adopted && worker.adopted_.load();
    if (ward.adopted ? ward.has_work || has_news(worker.wait_fd())
                     : has_news(worker.watchdog_.fd())) {
      serve(ward, now);
    }
  }

  watched_.assign(1, {.fd = bell_.fd(), .events = POLLIN});
  Time deadline = kNever;
  for (const Ward& ward : wards_) {
    if (ward.adopted) {
      watched_.push_back({.fd = ward.worker->wait_fd(), .events = POLLIN});
      if (ward.has_work) deadline = now;
    } else if (now < ward.retry_at) {
      deadline = std::min(deadline, ward.retry_at);
    } else {
      watched_.push_back({.fd = ward.worker->watchdog_.fd(), .events = POLLIN});
    }
  }
  return deadline;
}

bool Helper::has_news(int fd) const {
  return std::any_of(watched_.begin(), watched_.end(),
                     [fd](const pollfd& entry) { return entry.revents != 0 && entry.fd == fd; });
}

void Helper::serve(Ward& ward, Time now) {
  Worker& worker = *ward.worker;
  worker.overdue_.store(true);
  ward.adopted = worker.gate_.try_borrow();
  if (!ward.adopted) {
    const bool same_call = now < ward.retry_at + ward.retry_wait;
    ward.retry_wait = same_call ? std::min(2 * ward.retry_wait, Watchdog::kLongPatience)
                                : Watchdog::kShortPatience / 2;
    ward.retry_at = now + ward.retry_wait;
    return;
  }
  const Gate::Loan loan(worker.gate_);
  worker.adopted_.store(true);
  ward.has_work = true;
  worker.polls_until_tend_ = 1;
  for (int i = 0; i < kPollsPerPass && ward.has_work && !worker.gate_.wanted(); ++i) {
    ward.has_work = worker.progress() || !worker.prepare_to_sleep();
  }
  if (ward.has_work) worker.overdue_.store(true);
}

bool Helper::drain_at_exit(Time deadline) {
  // One at a time, so that the thread serves the rest meanwhile: they may be this one's peers.
  while (true) {
    Worker* worker = nullptr;
    {
      const auto lock = visit_by(deadline);
      if (!lock) {
        log::warn("the helper thread is stuck, so not all that was sent may be delivered");
        return false;
      }
      if (wards_.empty()) return true;
      worker = wards_.back().worker;
      wards_.pop_back();
    }
    // It stays shut only if exit was called from a signal handler that interrupted a call.
    const Time give_up = std::max(deadline, Clock::now() + kLeastExitWait);
    bool borrowed = false;
    while (!(borrowed = worker->gate_.try_borrow()) && Clock::now() < give_up) {
      std::this_thread::yield();
    }
    if (!borrowed) continue;
    const Gate::Loan loan(worker->gate_);
    worker->leave(link::CloseCause::kExited, deadline);
  }
}

}  // namespace weft::engine
