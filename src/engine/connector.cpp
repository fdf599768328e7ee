#include "engine/connector.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::engine {
namespace {

constexpr Duration kRetryInterval = 20ms;
constexpr Duration kPatience = 600ms;

// Takes the place of a dial's deadline. One try always begins after that, since this process may
// have been stopped for all the time before.
constexpr Time kLastTry = Time::min();

int error_code(link::Cause cause) {
  switch (cause) {
    case link::Cause::kClosed:
    case link::Cause::kExited:
    case link::Cause::kReset:
      return FI_ECONNRESET;
    case link::Cause::kViolation:
      return FI_ECONNABORTED;
    case link::Cause::kRefused:
      return FI_ECONNREFUSED;
    case link::Cause::kTimedOut:
      return FI_ETIMEDOUT;
    case link::Cause::kWrongKey:
      return FI_EKEYREJECTED;
    case link::Cause::kWrongVersion:
      return EPROTONOSUPPORT;
    case link::Cause::kLocalFailure:
      break;
  }
  return FI_EIO;
}

}  // namespace

void Connector::start(Peer& peer) {
  peer.dial = std::make_unique<Peer::Dial>(Peer::Dial{
      .give_up_at = Clock::now() + kPatience,
      .refusal = {link::Cause::kRefused,
                  "no link that FI_WEFT_LINKS allows reaches it; shm needs a live peer of the "
                  "same user on this host"}});
  peer.start_dialling();
  try_links(peer);
}

void Connector::try_links(Peer& peer) {
  Peer::Dial& dial = *peer.dial;
  while (dial.next_link < links_.size()) {
    link::Link& link = *links_[dial.next_link++];
    try {
      if (link::Channel* channel = link.connect(peer.name())) {
        return peer.use_channel(channel, &link.traits());
      }
    } catch (const Error& error) {
      log::warn("peer {}: {}", peer.name().text(), error.what());
      dial.refusal = {link::Cause::kLocalFailure, error.what()};
    }
  }
  retry_later(peer);
}

void Connector::retry_later(Peer& peer) {
  peer.dial->next_link = 0;
  peer.dial->retry_at = Clock::now() + kRetryInterval;
  retrying_.push_back(peer);
}

bool Connector::on_offer(const wire::Name& self, Peer& peer, link::Link& link,
                         link::Channel& channel) {
  if (peer.state() == Peer::State::kOpen) {
    // Either the offer is stale, or the open channel is. The peer asks again if it is the channel.
    peer.channel()->verify();
    return false;
  }
  if (peer.channel() != nullptr) {
    if (self < peer.name()) return false;
    peer.channel()->close(link::Cause::kClosed);
  }
  peer.use_channel(&channel, &link.traits());
  peer.open();
  return true;
}

void Connector::on_closed(Peer& peer, const link::Ending& ending) {
  const bool may_pass =
      ending.cause == link::Cause::kRefused || ending.cause == link::Cause::kLocalFailure;
  if (peer.state() != Peer::State::kDialling || !may_pass) return lose(peer, ending);
  peer.use_channel(nullptr, nullptr);
  peer.dial->refusal = ending;
  if (ending.cause == link::Cause::kRefused) return retry_later(peer);
  log::warn("peer {}: {}", peer.name().text(), ending.detail);
  try_links(peer);
}

void Connector::hang_up(Peer& peer, const link::Ending& ending) {
  if (peer.channel() != nullptr) peer.channel()->close(ending.cause);
  lose(peer, ending);
}

void Connector::lose(Peer& peer, const link::Ending& ending) {
  const Failure failure{error_code(ending.cause),
                        fmt::format("peer {}: {}", peer.name().text(), ending.detail)};
  // A context that refuses what it had accepted did exist, so it has died.
  const bool gone = ending.cause == link::Cause::kRefused && peer.state() == Peer::State::kOpen;
  const link::Cause cause = gone ? link::Cause::kExited : ending.cause;
  peer.reset(failure);
  on_loss_(peer, cause, failure);
}

void Connector::tend(Time now) {
  while (!retrying_.empty() && retrying_.front().dial->retry_at <= now) {
    Peer& peer = *retrying_.pop_front();
    if (peer.dial->give_up_at == kLastTry) {
      lose(peer, peer.dial->refusal);
    } else {
      if (now >= peer.dial->give_up_at) peer.dial->give_up_at = kLastTry;
      try_links(peer);
    }
  }
}

Time Connector::next_deadline() const {
  return retrying_.empty() ? kNever : retrying_.front().dial->retry_at;
}

}  // namespace weft::engine
