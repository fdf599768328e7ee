#include "engine/worker.hpp"

#include <malloc.h>

#include <algorithm>

#include "base/log.hpp"
#include "engine/peers/notice.hpp"

namespace weft::engine {
namespace {

// Timers and idle links are looked at this often. The clock is too slow to read on every poll, so
// polls are counted instead, and the count follows the caller's pace.
constexpr Duration kTendInterval = 50us;
constexpr int kMostPollsPerTend = 16384;
constexpr int kPollsToCatchUp = 16;
constexpr int kPollsPerPass = 64;

// How long closed channels get to tell their peers.
constexpr Duration kFarewellTime = 500ms;

Peer& peer_of(const link::Channel& channel) {
  return *static_cast<Peer*>(channel.owner);
}

}  // namespace

Worker::Worker(const Options& options, const RegionTable& regions)
    : lock_(options.one_caller_at_a_time),
      commons_(options.links.settings, options.links.environment),
      directory_(commons_),
      inbox_(commons_, directory_, [this](Peer& peer) { on_exception(peer); }),
      target_(commons_, directory_, regions),
      dispatcher_(commons_, inbox_, target_, losses_,
                  [this](Peer& peer, ConstBytes body) { on_notice(peer, body); }),
      connector_(commons_, links_, losses_, options.type == FI_EP_RDM,
                 [this](Peer& peer, link::CloseCause cause, const Failure& failure) {
                   return on_loss(peer, cause, failure);
                 }) {
  poller_.add(alarm_.fd(), &alarm_);
  if (options.type != FI_EP_DGRAM) {
    name_ = options.open_links(*this, options.links, links_);
    return;
  }
  datagrams_.emplace(directory_, inbox_, poller_, options.links, options.datagram_prefix, links_);
  name_ = {datagrams_->address()};
}

Worker::~Worker() {
  if (progress_thread_ != nullptr) progress_thread_->remove(*this);
  // Closing has done this already, unless it ran out of memory.
  commons_.begin_closing();
  directory_.for_each([](Peer& peer) {
    peer.drop_channel();
    peer.abort_exchanges({});
    peer.end_reconnect();
  });
}

std::vector<std::unique_ptr<Worker>> Worker::open_contexts(Options options,
                                                           const RegionTable& regions,
                                                           wire::Address address, size_t count) {
  if (count > 1) options.links.context_ports = std::make_shared<link::ContextPorts>();
  std::vector<std::unique_ptr<Worker>> workers;
  for (; options.links.context < count; ++options.links.context) {
    options.links.interfaces[0].address = address;
    workers.push_back(std::make_unique<Worker>(options, regions));
    address = workers[0]->name().address;
  }
  return workers;
}

void Worker::start(ProgressThread& thread) {
  {
    const ControlLock locked(lock_);
    progress_thread_ = &thread;
    watchdog_.feed(commons_.refresh_time());
    observer_.start(name_);
  }
  thread.add(*this, wait_fd(), watchdog_.fd());
}

int Worker::send_slowly(Peer* peer, fi_addr_t address, const Request& request) {
  if (datagrams_ && peer != nullptr && !commons_.closing()) return datagrams_->send(*peer, request);
  const int refusal = admit(peer, address, request.flags);
  if (refusal == 0) queue_send(*peer, request);
  return refusal;
}

int Worker::admit(Peer* peer, fi_addr_t address, uint64_t flags) {
  if (listener_ != nullptr && (peer == nullptr || commons_.closing())) return -FI_ENOTCONN;
  if (commons_.closing()) return -FI_EOPBADSTATE;
  if (peer == nullptr) {
    log::warn("{:#x} is not in the endpoint's address vector", address);
    return -FI_EINVAL;
  }
  const bool over_budget = (flags & FI_INJECT) != 0 && !Operation::has_room_for_copy(*peer);
  if (over_budget) commons_.copies().start_holding_back(commons_.recently());
  if (over_budget || !Operation::has_room(*peer)) {
    progress();
    return -FI_EAGAIN;
  }
  connector_.reach(*peer);
  return 0;
}

int Worker::access_slowly(Peer* peer, fi_addr_t address, const AccessRequest& request) {
  const int refusal = admit(peer, address, request.flags);
  if (refusal == 0) queue_access(*peer, request);
  return refusal;
}

int Worker::receive_slowly(fi_addr_t source, const Request& request, uint64_t ignore) {
  if (commons_.closing()) return -FI_EOPBADSTATE;
  if ((request.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM) {
    if (inbox_.take_claimed(request)) return 0;
    log::warn("FI_CLAIM: no message was claimed with context {}", request.context);
    return -FI_EINVAL;
  }
  Peer* peer = nullptr;
  if (source != FI_ADDR_UNSPEC) {
    peer = directory_.find(source);
    if (peer == nullptr) return admit(peer, source);
    peer = &peer->origin();
  }
  if ((request.flags & FI_PEEK) != 0) {
    progress();
    inbox_.peek(request, peer, ignore);
    return 0;
  }
  // Trying to connect either finds a successor, or ends this receive with the reason.
  if (peer != nullptr && peer->died()) connector_.reach(*peer);
  inbox_.post(request, peer, ignore);
  return 0;
}

void Worker::reach(const wire::Name& peer) {
  connector_.reach(directory_.find(peer));
  // No caller may come to poll, and the helper sleeps until the deadline that it last saw.
  alarm_.expire_by(commons_.now());
}

void Worker::send_notice(const wire::Name& peer, ConstBytes body) {
  reach(peer);
  queue_notice(directory_.find(peer), body);
}

void Worker::disconnect(const wire::Name& peer) {
  connector_.hang_up(directory_.find(peer), {link::CloseCause::kClosed, "it is no longer needed"});
}

void Worker::on_notice(Peer& peer, ConstBytes body) {
  if (listener_ == nullptr) wire::violation("a connection request, and nothing listens here");
  listener_->on_notice(peer.name(), body);
}

bool Worker::run_timers() {
  const Time now = commons_.refresh_time();
  const Duration elapsed = std::max<Duration>(now - std::exchange(last_tend_, now), 1ns);
  const int64_t wanted = polls_per_tend_ * kTendInterval / elapsed;
  polls_per_tend_ = static_cast<int>(
      std::clamp<int64_t>(wanted, 1, std::min(4 * polls_per_tend_, kMostPollsPerTend)));
  polls_until_tend_ = polls_per_tend_;
  if (!taken_over_.load(std::memory_order_relaxed)) watchdog_.feed(now);
  overdue_.store(false, std::memory_order_relaxed);

  const bool moved = poller_.dispatch();
  for (const auto& link : links_) link->run_timers(now);
  connector_.run_timers(now);
  commons_.copies().run_timers(now);
  inbox_.unexpected().run_timers(now);
  if (trim_timer_.expired(now, memory_in_use())) {
    inbox_.unexpected().shrink();
    malloc_trim(0);  // malloc keeps small blocks that were freed, and a flood leaves many
  }
  directory_.free_unused();
  return moved;
}

size_t Worker::memory_in_use() {
  return commons_.recycler().allocated() + commons_.copies().used() + inbox_.unexpected().charged();
}

// An exception ends only the connection to this peer.
template <class Step>
void Worker::guarded(Peer& peer, Step step) {
  try {
    step();
  } catch (const std::exception&) {
    on_exception(peer);
  }
}

void Worker::pump_backlog() {
  List<Peer, Backlogged> due;
  due.splice(commons_.backlog());
  while (Peer* peer = due.pop_front()) guarded(*peer, [&] { peer->pump(); });
}

Time Worker::next_deadline() {
  holding_ = false;
  polls_until_tend_ = polls_per_tend_ = 1;
  const Time now = commons_.now();
  if (!commons_.backlog().empty()) return now;
  Time deadline = std::min({connector_.next_deadline(), commons_.copies().next_deadline(),
                            inbox_.unexpected().next_deadline(), close_deadline_,
                            trim_timer_.next_deadline(now, memory_in_use())});
  for (const auto& link : links_) deadline = std::min(deadline, link->prepare_to_sleep(now));
  return deadline;
}

bool Worker::prepare_to_sleep() {
  const Time deadline = next_deadline();
  if (deadline <= commons_.now()) return false;
  alarm_.expire_by(deadline);
  return true;
}

Worker::Pass Worker::progress_in_background() {
  overdue_.store(true);
  const BackgroundLock locked(lock_);
  if (!locked) return Pass::kLockBusy;
  taken_over_.store(true);
  polls_until_tend_ = 1;
  for (int i = 0; i < kPollsPerPass && !lock_.has_waiters(); ++i) {
    if (!progress() && prepare_to_sleep()) return Pass::kIdle;
  }
  overdue_.store(true);
  return Pass::kMoreWork;
}

bool Worker::try_close_at_exit(Time deadline) {
  const BackgroundLock locked(lock_);
  if (locked) leave(link::CloseCause::kExited, deadline);
  return static_cast<bool>(locked);
}

void Worker::on_caller_back() {
  commons_.refresh_time();
  polls_until_tend_ = polls_per_tend_ = 1;
  if (taken_over_.exchange(false)) {
    watchdog_.feed(commons_.now());
    progress_thread_->wake();
  }
  if (overdue_.load()) catch_up();
}

// A caller who posts without a pause, and never polls, keeps the helper out. So it does that work.
void Worker::catch_up() noexcept {
  try {
    for (int i = 0; i < kPollsToCatchUp && progress();) ++i;
  } catch (const std::exception& error) {
    log::warn("progress will be tried again after: {}", error.what());
  }
}

std::optional<wire::SessionState> Worker::on_connect_request(link::Link& link,
                                                             link::Channel& channel,
                                                             const wire::Name& name,
                                                             const wire::SessionState& state) {
  if (name == name_ || name.reserved != 0 || name.context >= kMaxContexts) return std::nullopt;
  if (listener_ != nullptr && listener_->admits(name) == Listener::Admission::kNotYet)
    return std::nullopt;
  Peer& peer = directory_.find(name);
  // While leaving, only a peer that we are trying to reach ourselves is worth a connection.
  if (commons_.closing() && peer.state() == Peer::State::kClosed) return std::nullopt;
  return connector_.on_connect_request(name_, peer, link, channel, state);
}

void Worker::on_connected(link::Channel& channel, const wire::SessionState& state) {
  Peer& peer = peer_of(channel);
  connector_.on_connected(peer, state);
  log::info("{} reaches {} over {}", name_, peer.name(), peer.traits().name);
}

void Worker::on_connect_abandoned(const wire::Name& name) {
  if (listener_ != nullptr || name.context >= kMaxContexts) return;
  losses_.report_inbound(directory_.find(name));
}

void Worker::on_stalled(link::Channel& channel, std::string_view trouble) {
  connector_.on_stalled(peer_of(channel), trouble);
}

void Worker::on_writable(link::Channel& channel) {
  Peer& peer = peer_of(channel);
  if (listener_ != nullptr && !commons_.closing() &&
      listener_->admits(peer.name()) != Listener::Admission::kYes) [[unlikely]] {
    return connector_.hang_up(peer, {link::CloseCause::kRefused, "it is not this endpoint's peer"});
  }
  guarded(peer, [&] { peer.pump(); });
}

void Worker::on_frame(link::Channel& channel, ConstBytes frame) {
  Peer& peer = peer_of(channel);
  note_arrival(name_);
  guarded(peer, [&] { dispatcher_.on_frame(peer, frame); });
}

void Worker::on_copied(link::Channel& channel, uint32_t ticket, bool done) {
  Peer& peer = peer_of(channel);
  guarded(peer, [&] { dispatcher_.on_copied(peer, ticket, done); });
}

void Worker::on_exception(Peer& peer) {
  try {
    throw;
  } catch (const wire::Violation& violation) {
    connector_.hang_up(
        peer, {link::CloseCause::kViolation, ErrorText::format("it sent {}", violation.what())});
  } catch (const std::exception& error) {
    connector_.hang_up(
        peer, {link::CloseCause::kViolation, ErrorText::format("given up: {}", error.what())});
  }
}

void Worker::on_closed(link::Channel& channel, const link::CloseInfo& ending) {
  peer_of(channel).traffic().retransmitted_bytes += channel.stats().retransmitted_bytes;
  connector_.on_closed(peer_of(channel), ending);
}

bool Worker::on_loss(Peer& peer, link::CloseCause cause, const Failure& failure) {
  if (listener_ != nullptr) listener_->on_loss(peer.name(), failure);
  if (cause == link::CloseCause::kClosed || commons_.closing()) {
    log::info("{}", failure.text);
    return false;
  }
  log::warn("{}", failure.text);
  // After a reset the address has a live owner, whose messages the receives are still good for.
  if (cause == link::CloseCause::kReset) return false;
  // A context that does not exist says nothing of the others, and they may still have messages.
  if (cause == link::CloseCause::kRefused && peer.name().context != 0) return false;
  return peer.origin().try_mark_dead() && receives().fail_directed_at(peer.origin(), failure);
}

void Worker::keep_inbound_entries() {
  target_.keep_remote_data();
  receives().keep_losses();
}

void Worker::release_inbound_entries() {
  target_.release_remote_data();
  receives().release_losses();
}

void Worker::on_holding() {
  holding_ = true;
  watchdog_.hurry();
}

void Worker::abandon(uint64_t direction, Time deadline) {
  if (direction == FI_RECV) receives().drop_all();
  const auto borrows = [&](const Peer& peer) {
    for (const Exchange& exchange : peer.exchanges()) {
      if (exchange.borrows_buffer() == direction) return true;
    }
    return false;
  };
  std::vector<PeerRef> entangled;
  directory_.for_each([&](Peer& peer) {
    // The context may be opened again, with another queue, before the last of these ends.
    if (direction == FI_SEND) {
      for (Exchange& exchange : peer.exchanges()) exchange.disown();
    }
    if (borrows(peer)) entangled.emplace_back(&peer);
  });
  for (const PeerRef& peer : entangled) {
    progress_until(deadline, [&] { return !peer->undelivered(); });
    if (borrows(*peer))
      connector_.hang_up(*peer, {link::CloseCause::kClosed, "a context was closed here"});
  }
  // The helper may have been asleep through all this, with an old deadline.
  alarm_.expire_by(commons_.now());
}

void Worker::leave(link::CloseCause cause, Time deadline) {
  if (commons_.closing()) return;
  start_leaving(cause, deadline);
  progress_until(kNever, [this] { return has_left(); });
}

void Worker::start_leaving(link::CloseCause cause, Time deadline) {
  commons_.begin_closing();
  close_cause_ = cause;
  close_deadline_ = deadline;
  receives().drop_all();
  directory_.for_each([this](Peer& peer) {
    peer.take_leave();
    connector_.hurry_notice(peer);
  });
}

bool Worker::has_left() {
  if (!channels_closed_) {
    if (!drained() && commons_.now() < close_deadline_) return false;
    observer_.finish();
    directory_.for_each([this](Peer& peer) { connector_.close(peer, close_cause_); });
    channels_closed_ = true;
    close_deadline_ = commons_.now() + kFarewellTime;
  }
  const bool settled =
      std::all_of(links_.begin(), links_.end(), [](const auto& link) { return link->settled(); });
  if (!settled && commons_.now() < close_deadline_) return false;
  close_deadline_ = kNever;
  // Later callers are refused by the kernel, rather than left to wait.
  links_.clear();
  return true;
}

bool Worker::drained() {
  bool all = true;
  directory_.for_each([&](Peer& peer) { all = all && !peer.undelivered(); });
  return all;
}

template <class Condition>
void Worker::progress_until(Time deadline, Condition done) {
  while (true) {
    const bool moved = progress();
    if (done() || commons_.now() >= deadline) return;
    if (!moved && prepare_to_sleep()) wait_readable(wait_fd(), deadline);
  }
}

}  // namespace weft::engine
