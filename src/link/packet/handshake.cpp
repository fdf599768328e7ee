// The part of PacketChannel that opens it, from either side.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "link/packet/packet_channel.hpp"
#include "wire/version.hpp"

namespace weft::link::packet {
namespace {

constexpr Duration kFirstHelloWait = 1ms;
constexpr Duration kLongestHelloWait = 250ms;

// A handshake's round trip includes waking the peer, so a guess that is too long is likely. One
// that is too short costs only a few probes.
Duration first_guess(const wire::Hello& hello) {
  return std::clamp<Duration>(hello.round_trip * 1us, 10us, 1ms);
}

std::array<std::byte, wire::kLeastDatagram> padded(const wire::Hello& hello) {
  std::array<std::byte, wire::kLeastDatagram> packet{};
  store(packet.data(), hello);
  return packet;
}

CloseInfo wrong_key() {
  return {CloseCause::kWrongKey, kKeysDiffer};
}

CloseInfo close_info_for(const wire::Refuse& refuse) {
  switch (refuse.reason) {
    case wire::Refusal::kWrongVersion:
      return {CloseCause::kWrongVersion, fmt::format("speaks wire version {}, and this side {}",
                                                     refuse.version, wire::kVersion)};
    case wire::Refusal::kWrongKey:
      return wrong_key();
    case wire::Refusal::kWrongName:
      return {CloseCause::kRefused, "the endpoint that answers there has another address"};
    default:
      return {CloseCause::kRefused, "has no such receive context"};
  }
}

}  // namespace

void PacketChannel::dial(const wire::Name& peer, const wire::SessionState& session,
                         Duration timeout) {
  const Time now = table_.read_clock();
  aim(peer.address);
  const wire::Hello hello{
      .header = wire::make_header(id_, wire::PacketType::kHello, wire::kLeastDatagram),
      .version = wire::kVersion,
      .from = table_.name,
      .to = peer,
      .terms = table_.terms(),
      .session = session};
  attempt_ = std::make_unique<Attempt>(
      Attempt{hello, reliable::IdleTimeout(now), now, kFirstHelloWait, timeout});
  table_.note_traffic();
  send_hello();
}

void PacketChannel::send_hello() {
  wire::Hello& hello = attempt_->hello;
  const uint64_t age = hello.session.age + (table_.now - attempt_->sent) / 1ms;
  hello.session.age = static_cast<uint32_t>(std::min<uint64_t>(age, UINT32_MAX));
  if (hello.cookie.issued != 0) hello.proof = table_.credentials.proof(hello, key_);
  transmit(wire::PathId::kFirst, padded(hello), wire::kLeastDatagram);
  attempt_->sent = table_.now;
  table_.timers.cancel(*this);
  table_.timers.fire_by(
      *this, std::min(table_.now + attempt_->wait, attempt_->timeout.deadline(attempt_->limit)));
}

// A stopped peer finds this in its socket when it resumes, so it must count without any answer.
void PacketChannel::send_abandoned_hello() {
  wire::Hello& hello = attempt_->hello;
  const bool try_job_key = closes_sent_ % 2 == 1 && table_.credentials.has_job_key();
  hello.abandoned = 1;
  hello.proof = table_.credentials.proof(hello, try_job_key ? KeyKind::kJob : KeyKind::kOwn);
  transmit(wire::PathId::kFirst, padded(hello), wire::kLeastDatagram);
}

void PacketChannel::relay(const wire::Address& context, ConstBytes packet) {
  forget();
  aim(context);
  transmit(wire::PathId::kFirst, packet, packet.size());
}

void PacketChannel::retry_hello(Time due) {
  if (attempt_->timeout.expired(due, table_.now, attempt_->limit)) return time_out(attempt_->limit);
  check_stall(attempt_->timeout.heard());
  attempt_->wait = std::min(2 * attempt_->wait, kLongestHelloWait);
  send_hello();
}

bool PacketChannel::on_handshake_reply(const wire::PacketHeader& header, ConstBytes packet) {
  switch (header.type) {
    case wire::PacketType::kCookie:
      return on_cookie(packet);
    case wire::PacketType::kAccept:
      return on_accept(packet);
    case wire::PacketType::kRefuse:
      return on_refuse(packet);
    default:
      // The peer has accepted, and its Accept is lost or late: ask for it again soon.
      if (header.type >= wire::PacketType::kProbe) {
        table_.timers.fire_by(*this, std::max(attempt_->sent + kFirstHelloWait / 4, table_.now));
      }
      return true;
  }
}

bool PacketChannel::on_cookie(ConstBytes packet) {
  const auto reply = wire::decode_cookie_reply(packet);
  if (!reply) return false;
  wire::Hello& hello = attempt_->hello;
  hello.cookie = reply->cookie;
  ++hello.header.number;
  aim(hello.to.address.with_context_port(reply->context_port));
  // A cookie is for one source port, and the first hello may have left by another than the second.
  // Later cookies wait for the timer, so that a peer which accepts none cannot make us spin.
  if (hello.header.number > 2) return true;
  hello.round_trip = static_cast<uint32_t>((table_.now - attempt_->sent) / 1us);
  attempt_->wait = std::max(kFirstHelloWait, attempt_->wait / 2);
  send_hello();
  return true;
}

bool PacketChannel::on_accept(ConstBytes packet) {
  const auto accept = wire::decode_accept(packet);
  if (!accept) return false;
  if (table_.credentials.proven_key(*accept) != key_) {
    end(wrong_key());
    return true;
  }
  first_sequence_ = accept->first_sequence;
  table_.timers.cancel(*this);
  become_open(accept->terms, attempt_->hello);
  attempt_.reset();
  table_.host.on_connected(*this, accept->session);
  return true;
}

bool PacketChannel::on_refuse(ConstBytes packet) {
  const auto refuse = wire::decode_refuse(packet);
  if (!refuse) return false;
  if (refuse->reason == wire::Refusal::kWrongKey) {
    // It may answer a hello that showed the other key, and was repeated or late.
    if (refuse->header.number < attempt_->first_with_key) return true;
    if (key_ == KeyKind::kOwn && table_.credentials.has_job_key()) {
      key_ = KeyKind::kJob;
      attempt_->first_with_key = ++attempt_->hello.header.number;
      send_hello();
      return true;
    }
  }
  end(close_info_for(*refuse));
  return true;
}

void PacketChannel::answer(const wire::Hello& hello, const wire::Address& source, KeyKind key) {
  answered_ = true;
  key_ = key;
  // Random, so that replaying a handshake does not make its old data acceptable.
  first_sequence_ = static_cast<uint32_t>(table_.environment.random());
  answer_ = std::make_unique<wire::SessionState>();
  aim(source);
  become_open(hello.terms, hello);
}

void PacketChannel::welcome(const wire::SessionState& session) {
  *answer_ = session;
  send_accept();
  enlist();
}

bool PacketChannel::on_repeated_hello(ConstBytes packet) {
  const auto hello = wire::decode_hello(packet);
  if (!hello) return false;
  if (!answer_) return true;
  if (hello->abandoned == 0) {
    send_accept();
  } else if (table_.credentials.proven_key(*hello)) {
    end({CloseCause::kClosed, "closed its endpoint"});
    table_.report_abandoned(*hello);
  }
  return true;
}

void PacketChannel::send_accept() {
  wire::Accept accept{.header = wire::make_header(id_, wire::PacketType::kAccept, sizeof accept),
                      .first_sequence = first_sequence_,
                      .terms = table_.terms(),
                      .session = *answer_};
  accept.proof = table_.credentials.proof(accept, key_);
  send(accept);
}

void PacketChannel::become_open(const wire::TransportParameters& terms, const wire::Hello& hello) {
  open(terms, first_guess(hello));
  state_ = State::kOpen;
  announce_ = true;
}

}  // namespace weft::link::packet
