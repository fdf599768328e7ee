#include "link/shm/shm_link.hpp"

#include <fcntl.h>

#include <bit>
#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/resources.hpp"
#include "base/unix_socket.hpp"

namespace weft::link::shm {
namespace {

constexpr LinkTraits kTraits{.name = "shm",
                             .ordered = true,
                             .commit_delivers = true,
                             .eager_limit = 32 * kKiB,
                             .whole_frame = kLongestInline};

constexpr Duration kAttentionSpan = 500us;

// Far longer than a processor keeps a write to itself.
constexpr Duration kSecondLook = 1ms;

constexpr int kMostAnswersAtOnce = 16;

Descriptor copy_of(const Descriptor& original) {
  return Descriptor::open([&] { return fcntl(original.get(), F_DUPFD_CLOEXEC, 0); });
}

void refuse_caller(const Descriptor& socket) {
  send_note(socket, {.type = Note::Type::kGoodbye, .cause = CloseCause::kLocalFailure});
}

}  // namespace

ShmLink::ShmLink(Host& host, const wire::Name& name, const Settings& settings,
                 Descriptor reservation, bool has_fallback)
    : Link(kTraits),
      household_{.host = host, .direct_copies = settings.shm_direct},
      has_fallback_(has_fallback),
      control_{*this, name, settings.auth_key, settings.job_key,
               [this](ShmChannel& channel) { attend_to(channel); }},
      reservation_(std::move(reservation)),
      listener_(listen_as(name)),
      spare_(copy_of(listener_)) {
  if (!spare_) throw_errno("keeping a descriptor for local peers");
  host.poller().add(listener_.get(), this);
}

template <class... Args>
Connection& ShmLink::add_connection(Args&&... args) {
  // Room is made first: once a connection is in the poller, nothing may fail.
  if (control_.finished.capacity() <= connections_.size()) {
    connections_.reserve(2 * (connections_.size() + 1));
    control_.finished.reserve(2 * (connections_.size() + 1));
  }
  auto connection = std::make_unique<Connection>(household_, control_, std::forward<Args>(args)...);
  Connection& result = *connection;
  connections_.try_emplace(&result, std::move(connection));
  return result;
}

Channel* ShmLink::connect(const wire::Name& peer, const wire::SessionState& state,
                          Duration /*timeout*/) {
  Call attempt = call(peer);
  if (!attempt.socket && !attempt.busy) return nullptr;
  if (has_fallback_ && attempt.socket) require_spare(attempt.socket);
  return &add_connection(std::move(attempt.socket), peer, state);
}

void ShmLink::on_ready(uint32_t /*events*/) {
  for (int i = 0; i < kMostAnswersAtOnce; ++i) {
    Descriptor socket = unix_socket::accept(listener_);
    if (!socket) {
      if (errno == EMFILE || errno == ENFILE) turn_away();
      return;
    }
    if (!unix_socket::peer_of_same_user(socket)) {
      // The caller saw the user that we were when we began to listen. This sends it to the network.
      refuse_caller(socket);
      continue;
    }
    try {
      if (has_fallback_) require_spare(socket);
      add_connection(std::move(socket));
    } catch (const Error& error) {
      if (socket) refuse_caller(socket);
      log::warn("refused a local peer: {}", error.what());
    }
  }
}

// Left in the queue, the caller would wait for ever, and the listener would stay ready.
void ShmLink::turn_away() {
  spare_.reset();
  if (const Descriptor socket = unix_socket::accept(listener_)) {
    log::warn("refused a local peer: no file descriptor is left (see ulimit -n)");
    refuse_caller(socket);
  } else if (errno == EMFILE || errno == ENFILE) {
    // Another thread has taken the spare. Only closing the listener still ends the callers' wait.
    log::warn("no more local peers are taken: no file descriptor is left (see ulimit -n)");
    household_.host.poller().remove(listener_.get(), this);
    return listener_.reset();
  }
  spare_ = copy_of(listener_);
}

void ShmLink::attend_to(ShmChannel& channel) {
  List<ShmChannel, Reading>::remove(channel);
  List<ShmChannel, Doubtful>::remove(channel);
  attended_.push_back(channel);
  channel.look_back();
  channel.had_traffic = true;
  set_busy(true);
}

void ShmLink::neglect(ShmChannel& channel, Time now) {
  const unsigned bit = next_bit_++ % kDoorbellBits;
  channel.look_away(bit);
  if (channel.readable()) return channel.look_back();
  List<ShmChannel, Reading>::remove(channel);
  neglected_[bit].push_back(channel);
  channel.second_look_at = now + kSecondLook;
  doubtful_.push_back(channel);
}

void ShmLink::attend_to_readable(unsigned bit) {
  for (ShmChannel& channel : neglected_[bit]) {
    if (channel.readable()) attend_to(channel);
  }
}

void ShmLink::answer_doorbell() {
  for (uint64_t bits = household_.home->doorbell.exchange(0); bits != 0; bits &= bits - 1) {
    for (ShmChannel& channel : neglected_[static_cast<unsigned>(std::countr_zero(bits))]) {
      if (!channel.still_away()) attend_to(channel);
    }
  }
}

bool ShmLink::poll() {
  if (household_.home->doorbell.load(std::memory_order_relaxed) != 0) [[unlikely]]
    answer_doorbell();
  bool moved = false;
  for (ShmChannel& channel : attended_) {
    if (!channel.readable()) {
      channel.streaming = false;
      continue;
    }
    moved = true;
    if (!channel.deliver()) [[unlikely]] {
      static_cast<Connection&>(channel).fail({CloseCause::kViolation, "it wrote a faulty record"});
    }
  }
  if (!household_.starved.empty()) moved |= feed_starved();
  if (household_.device_work.copying()) [[unlikely]]
    moved |= household_.device_work.poll(household_.host);
  return moved;
}

bool ShmLink::feed_starved() {
  List<ShmChannel, Starved> fed;
  for (ShmChannel& channel : household_.starved) {
    if (!channel.has_room()) continue;
    List<ShmChannel, Starved>::remove(channel);
    fed.push_back(channel);
  }
  const bool any = !fed.empty();
  while (ShmChannel* channel = fed.pop_front()) household_.host.on_writable(*channel);
  return any;
}

void ShmLink::run_timers(Time now) {
  if (std::exchange(asleep_, false)) household_.home->asleep.store(0, std::memory_order_relaxed);

  while (!doubtful_.empty() && doubtful_.front().second_look_at <= now) {
    ShmChannel& channel = *doubtful_.pop_front();
    if (channel.readable()) attend_to(channel);
  }
  // The language promises no bound on when a write is seen, so every ring gets a look at last.
  attend_to_readable(next_sweep_++ % kDoorbellBits);

  for (ShmChannel& channel : attended_) {
    if (std::exchange(channel.had_traffic, false)) channel.last_traffic = now;
    if (now - channel.last_traffic > kAttentionSpan) neglect(channel, now);
  }

  household_.device_work.run_timers(now);
  while (!control_.redialling.empty() && control_.redialling.front().redial_at <= now) {
    control_.redialling.pop_front()->redial();
  }
  for (const Connection* connection : control_.finished) connections_.erase(connection);
  control_.finished.clear();
  if (connections_.empty()) set_busy(false);
}

Time ShmLink::prepare_to_sleep(Time now) {
  Time deadline = control_.redialling.empty() ? kNever : control_.redialling.front().redial_at;
  deadline = std::min(deadline, household_.device_work.next_deadline(now));
  if (!control_.finished.empty()) return now;
  if (!busy()) return deadline;

  asleep_ = true;
  household_.home->asleep.store(1);
  for (ShmChannel& channel : attended_) neglect(channel, now);
  if (!attended_.empty() || household_.home->doorbell.load() != 0) return now;
  for (ShmChannel& channel : household_.starved) {
    if (channel.sleep_until_room()) deadline = std::min(deadline, now + kSecondLook);
    if (channel.has_room()) return now;
  }
  return doubtful_.empty() ? deadline : std::min(deadline, doubtful_.front().second_look_at);
}

}  // namespace weft::link::shm
