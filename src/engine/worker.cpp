#include "engine/worker.hpp"

#include <malloc.h>

#include <algorithm>

#include "base/log.hpp"
#include "engine/peers/dials.hpp"
#include "engine/peers/notice.hpp"

namespace weft::engine {
namespace {

// Timers and idle links are looked at this often. The clock is too slow to read on every poll, so
// polls are counted instead, and the count follows the caller's pace.
constexpr Duration kTimerInterval = 50us;
constexpr int kMaxTimerPeriod = 16384;
constexpr int kPollsToCatchUp = 16;
constexpr Duration kLongestCatchUp = 1ms;
constexpr int kPollsPerPass = 64;

Peer& peer_of(const link::Channel& channel) {
  return *static_cast<Peer*>(channel.owner);
}

}  // namespace

Worker::Worker(const Options& options, const RegionTable& regions)
    : lock_(options.one_caller_at_a_time),
      shared_(options.links.settings, options.links.clock_and_random),
      peers_(shared_),
      inbox_(shared_, peers_, [this](Peer& peer) { on_exception(peer); }),
      target_(shared_, peers_, regions, std::bind_front(&Inbox::on_message, &inbox_)),
      dispatcher_(shared_, inbox_, target_, losses_,
                  [this](Peer& peer, ConstBytes body) { on_notice(peer, body); }),
      connector_(
          shared_, links_, losses_, options.type == FI_EP_RDM,
          [this](Peer& peer, CloseCause cause, const Failure& failure) {
            return on_loss(peer, cause, failure);
          },
          [this](Peer& peer) { inbox_.unexpected().on_channel_changed(peer); }),
      closer_(shared_, peers_, connector_, links_, std::bind_front(&Worker::progress_until, this),
              [this] { stats_.finish(); }) {
  poller_.add(timer_.fd(), &timer_);
  if (options.type != FI_EP_DGRAM) {
    const links::Listening listening = options.open_links(*this, options.links, links_);
    name_ = listening.name;
    fallback_ = listening.fallback;
    connector_.set_self(listening);
    if (fallback_.complete()) peers_.keep_fallbacks();
    return;
  }
  datagrams_.emplace(peers_, inbox_, poller_, options.links, options.datagram_prefix, links_);
  name_ = {datagrams_->address()};
}

Worker::~Worker() {
  if (progress_thread_ != nullptr) progress_thread_->remove(*this);
  // Closing has done this already, unless it ran out of memory.
  shared_.begin_closing();
  peers_.for_each([](Peer& peer) {
    peer.drop_channel();
    peer.abort_transfers({});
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
    watchdog_.feed(shared_.refresh_time());
    stats_.start(name_);
  }
  thread.add(*this, wait_fd(), watchdog_.fd());
}

uint64_t Worker::rdma_bytes() const {
  uint64_t sum = 0;
  for (const auto& link : links_) sum += link->rdma_bytes();
  return sum;
}

int Worker::send_slow(Peer* peer, fi_addr_t address, const OpRequest& request) {
  if (datagrams_ && peer != nullptr && !shared_.closing()) return datagrams_->send(*peer, request);
  const int refusal = admit(peer, address, request.flags);
  if (refusal != 0) return refusal;
  queue_send(*peer, request);
  if (peer->connected() && peer->channel()->is_poll_due()) progress_quietly();
  return 0;
}

int Worker::admit(Peer* peer, fi_addr_t address, uint64_t flags) {
  if (shared_.closing() || (handler_ != nullptr && peer == nullptr)) {
    log::warn("refused a call: the endpoint is not connected, or is closing");
    return handler_ != nullptr ? -FI_ENOTCONN : -FI_EOPBADSTATE;
  }
  if (peer == nullptr) {
    log::warn("{:#x} is not in the endpoint's address vector", address);
    return -FI_EINVAL;
  }
  const bool over_budget = (flags & FI_INJECT) != 0 && !Operation::has_room_for_copy(*peer);
  if (over_budget) shared_.copies().start_throttling(shared_.recently());
  if (over_budget || !Operation::has_room(*peer)) {
    progress();
    return -FI_EAGAIN;
  }
  connector_.connect(*peer);
  return 0;
}

int Worker::rma_slow(Peer* peer, fi_addr_t address, const RmaRequest& request) {
  const int refusal = admit(peer, address, request.flags);
  if (refusal == 0) queue_rma(*peer, request);
  return refusal;
}

int Worker::receive_slow(fi_addr_t source, const OpRequest& request, uint64_t ignore) {
  if (shared_.closing()) {
    log::warn("refused a receive: the endpoint has been shut down");
    return -FI_EOPBADSTATE;
  }
  if ((request.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM) {
    if (inbox_.take_claimed(request)) return 0;
    log::warn("FI_CLAIM: no message was claimed with context {}", request.context);
    return -FI_EINVAL;
  }
  Peer* peer = nullptr;
  if (source != FI_ADDR_UNSPEC) {
    peer = peers_.find(source);
    if (peer == nullptr) return admit(peer, source);
    peer = &peer->origin();
  }
  if ((request.flags & FI_PEEK) != 0) {
    progress();
    inbox_.peek(request, peer, ignore);
    return 0;
  }
  // Trying to connect either finds a successor, or ends this receive with the reason.
  if (peer != nullptr && peer->died()) connector_.connect(*peer);
  inbox_.post(request, peer, ignore);
  return 0;
}

std::optional<Envelope> Worker::probe(fi_addr_t address, uint64_t tag, uint64_t ignore,
                                      void* claim) {
  Peer* source = address == FI_ADDR_UNSPEC ? nullptr : &peers_.find(address)->origin();
  UnexpectedMessage* message = inbox_.unexpected().find(true, {{tag, source}, ignore});
  if (message == nullptr) return std::nullopt;
  if (claim != nullptr) inbox_.unexpected().claim(*message, claim);
  return message->envelope();
}

void Worker::discard(uint64_t tag, uint64_t ignore) {
  while (UnexpectedMessage* message = inbox_.unexpected().find(true, {{tag, nullptr}, ignore}))
    inbox_.unexpected().discard(*message);
}

void Worker::connect_to(const wire::Name& peer) {
  connector_.connect(peers_.find(peer));
  // Perhaps no caller polls, and the progress thread sleeps until the deadline that it last saw.
  timer_.expire_by(shared_.now());
}

void Worker::send_notice(const wire::Name& peer, ConstBytes body) {
  connect_to(peer);
  queue_notice(peers_.find(peer), body);
}

void Worker::disconnect(const wire::Name& peer) {
  connector_.disconnect(peers_.find(peer), {CloseCause::kClosed, "it is no longer needed"});
}

void Worker::on_notice(Peer& peer, ConstBytes body) {
  if (handler_ == nullptr) wire::violation("a connection request, and nothing listens here");
  handler_->on_notice(peer.name(), body);
}

bool Worker::run_timers() {
  const Time now = shared_.refresh_time();
  const Duration elapsed = std::max<Duration>(now - std::exchange(timers_ran_at_, now), 1ns);
  const int64_t wanted = timer_period_ * kTimerInterval / elapsed;
  timer_period_ = static_cast<int>(
      std::clamp<int64_t>(wanted, 1, std::min(4 * timer_period_, kMaxTimerPeriod)));
  polls_until_timers_ = timer_period_;
  if (!taken_over_.load(std::memory_order_relaxed)) watchdog_.feed(now);
  overdue_.store(false, std::memory_order_relaxed);

  const bool moved = poller_.dispatch();
  for (const auto& link : links_) link->run_timers(now);
  connector_.run_timers(now);
  closer_.run_timers();
  shared_.copies().run_timers(now);
  dispatcher_.spares().run_timers(now);
  inbox_.run_timers(now, !taken_over_.load(std::memory_order_relaxed));
  if (trim_timer_.expired(now, memory_in_use())) {
    inbox_.unexpected().shrink();
    malloc_trim(0);  // malloc keeps small blocks that were freed, and a flood leaves many
  }
  peers_.free_unused();
  return moved;
}

size_t Worker::memory_in_use() {
  return shared_.object_pool().allocated() + shared_.copies().used() +
         inbox_.unexpected().charged();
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

void Worker::transmit_backlog() {
  List<Peer, Backlogged> due;
  due.splice(shared_.backlog());
  while (Peer* peer = due.pop_front()) guarded(*peer, [&] { peer->transmit(); });
}

Time Worker::next_deadline() {
  holding_ = false;
  polls_until_timers_ = timer_period_ = 1;
  const Time now = shared_.now();
  if (!shared_.backlog().empty()) return now;
  Time deadline = std::min({connector_.next_deadline(), shared_.copies().next_deadline(),
                            inbox_.unexpected().next_deadline(), closer_.next_deadline(),
                            dispatcher_.spares().next_deadline(now),
                            trim_timer_.next_deadline(now, memory_in_use())});
  for (const auto& link : links_) deadline = std::min(deadline, link->prepare_to_sleep(now));
  return deadline;
}

bool Worker::prepare_to_sleep() {
  const Time deadline = next_deadline();
  if (deadline <= shared_.now()) return false;
  timer_.expire_by(deadline);
  return true;
}

Worker::Pass Worker::progress_in_background() {
  overdue_.store(true);
  const BackgroundLock locked(lock_);
  if (!locked) return Pass::kLockBusy;
  if (!taken_over_.load() && watchdog_.excuse_caller(Clock::now())) return Pass::kCallerWaits;
  taken_over_.store(true);
  polls_until_timers_ = 1;
  for (int i = 0; i < kPollsPerPass && !lock_.has_waiters(); ++i) {
    if (!progress() && prepare_to_sleep()) return Pass::kIdle;
  }
  overdue_.store(true);
  return Pass::kMoreWork;
}

bool Worker::try_announce_exit(Time deadline) {
  const BackgroundLock locked(lock_);
  if (locked) await_turn_to_close(deadline);
  return static_cast<bool>(locked);
}

bool Worker::try_close_at_exit(Time deadline) {
  const BackgroundLock locked(lock_);
  if (locked) drain_and_close(CloseCause::kExited, deadline);
  return static_cast<bool>(locked);
}

void Worker::on_caller_back() {
  shared_.refresh_time();
  polls_until_timers_ = timer_period_ = 1;
  if (taken_over_.exchange(false)) {
    watchdog_.on_caller_back(progress_thread_->client_count(), shared_.now());
    progress_thread_->wake();
  }
  if (overdue_.load()) catch_up();
}

// A caller that posts without a pause locks the progress thread out, so it does that one's work.
// Input may never end, and a slow poll locks the thread out too, which must not count as a pause.
void Worker::catch_up() {
  const Time deadline = shared_.now() + kLongestCatchUp;
  for (int i = 0; i < kPollsToCatchUp && progress_quietly(); ++i) {
    if (shared_.refresh_time() >= deadline) break;
  }
  watchdog_.feed(shared_.now());
  if (holding_) watchdog_.hurry();
  overdue_.store(false);
}

// For a call that must not fail because of it.
bool Worker::progress_quietly() noexcept {
  try {
    return progress();
  } catch (const std::exception& error) {
    log::warn("progress will be tried again after: {}", error.what());
    return false;
  }
}

std::optional<wire::SessionState> Worker::on_connect_request(link::Link& link,
                                                             link::Channel& channel,
                                                             const wire::Name& from,
                                                             const wire::SessionState& state) {
  if (state.only_probes != 0 || !is_meant(state, name_)) return std::nullopt;
  const auto [name, contact] = sender_of(from, state, name_, peers_);
  if (name == name_ || name.reserved != 0 || name.context >= kMaxContexts) return std::nullopt;
  if (handler_ != nullptr && handler_->admits(name) == ConnectionHandler::Admission::kNotYet)
    return std::nullopt;
  Peer& peer = peers_.find(contact, name.context);
  // While closing, only a peer that we are trying to reach ourselves is worth a connection.
  if (shared_.closing() && peer.state() == Peer::State::kClosed) return std::nullopt;
  return connector_.on_connect_request(peer, link, channel, state);
}

void Worker::on_connected(link::Channel& channel, const wire::SessionState& state) {
  Peer& peer = peer_of(channel);
  if (is_probe(channel, peer)) {  // which only a faulty peer accepts
    channel.abandon();
    return connector_.on_probe_ended(peer);
  }
  connector_.on_connected(peer, state);
  const std::string_view link = channel.stats().link;
  log::info("{} reaches {} over {}", name_, peer.name(), link.empty() ? peer.traits().name : link);
}

void Worker::on_connect_abandoned(const wire::Name& from, const wire::SessionState& state,
                                  bool authenticated) {
  const wire::Name name = sender_of(from, state, name_, peers_).name;
  if (handler_ != nullptr || name.context >= kMaxContexts || !is_meant(state, name_)) return;
  Peer& peer = peers_.find(name);
  // Anyone can forge an unauthenticated packet, so it must name a peer that is known here.
  const bool known = peer.connected() ? state.incarnation == peer.session().peer_incarnation()
                                      : peers_.look_up_index(peer) != FI_ADDR_NOTAVAIL;
  if (!authenticated && !known)
    return log::info("ignored an abandoned dial from {}, which shows no key", name);
  losses_.report_inbound(peer);
}

void Worker::on_stalled(link::Channel& channel, std::string_view trouble) {
  if (!is_probe(channel, peer_of(channel))) connector_.on_stalled(peer_of(channel), trouble);
}

void Worker::on_silent(link::Channel& channel) {
  connector_.on_silent(peer_of(channel));
}

void Worker::on_writable(link::Channel& channel) {
  Peer& peer = peer_of(channel);
  if (handler_ != nullptr && !shared_.closing() &&
      handler_->admits(peer.name()) != ConnectionHandler::Admission::kYes) [[unlikely]] {
    return connector_.disconnect(peer, {CloseCause::kRefused, "it is not this endpoint's peer"});
  }
  guarded(peer, [&] { peer.transmit(); });
}

[[gnu::flatten]] void Worker::on_frame(link::Channel& channel, ConstBytes frame) {
  Peer& peer = peer_of(channel);
  tsan_on_arrival(name_);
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
    connector_.disconnect(
        peer, {CloseCause::kViolation, ErrorText::format("it sent {}", violation.what())});
  } catch (const std::exception& error) {
    connector_.disconnect(
        peer, {CloseCause::kViolation, ErrorText::format("given up: {}", error.what())});
  }
}

void Worker::on_closed(link::Channel& channel, const CloseInfo& info) {
  if (is_probe(channel, peer_of(channel))) return connector_.on_probe_ended(peer_of(channel));
  peer_of(channel).traffic().add(channel.stats());
  connector_.on_closed(peer_of(channel), info);
}

bool Worker::on_loss(Peer& peer, CloseCause cause, const Failure& failure) {
  if (handler_ != nullptr) handler_->on_loss(peer.name(), failure);
  if (cause == CloseCause::kClosed || shared_.closing()) {
    log::info("{}", failure.text);
    return false;
  }
  log::warn("{}", failure.text);
  // After a reset the address has a live owner, whose messages the receives are still good for.
  if (cause == CloseCause::kReset) return false;
  // A context that does not exist says nothing of the others, and they may still have messages.
  if (cause == CloseCause::kRefused && peer.name().context != 0) return false;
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

void Worker::on_holding(link::Held held) {
  holding_ = true;
  if (held == link::Held::kMessages) watchdog_.hurry();
}

void Worker::close_direction(uint64_t direction, Time deadline) {
  if (direction == FI_RECV) receives().drop_all();
  closer_.release_buffers(direction, deadline);
  // The progress thread may still be asleep with an old deadline.
  timer_.expire_by(shared_.now());
}

void Worker::drain(Time deadline) {
  closer_.drain(deadline);
  timer_.expire_by(shared_.now());  // the progress thread may be asleep with an old deadline
}

void Worker::drain_and_close(CloseCause cause, Time deadline) {
  if (shared_.closing()) return;
  begin_close(cause, deadline);
  progress_until(kNever, [this] { return close_finished(); });
}

void Worker::await_turn_to_close(Time deadline) {
  closer_.await_turn(deadline);
  timer_.expire_by(shared_.now());  // the progress thread may be asleep with an old deadline
}

void Worker::begin_close(CloseCause cause, Time deadline) {
  shared_.begin_closing();
  receives().drop_all();
  closer_.begin(cause, deadline);
}

void Worker::progress_until(Time deadline, const Closer::Condition& done) {
  while (true) {
    const bool moved = progress();
    if (done() || shared_.now() >= deadline) return;
    if (!moved && prepare_to_sleep()) wait_readable(wait_fd(), deadline);
  }
}

}  // namespace weft::engine
