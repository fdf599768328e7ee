#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/udp/channel.hpp"

namespace weft::link::udp {
namespace {

// How long UDP may be silent before TCP is tried. Where UDP is known to work, a busy peer is the
// likelier cause, and more connections would only add to its load.
constexpr Duration kFallBackAfter = 200ms;
constexpr Duration kFallBackFromKnownAfter = 2s;

constexpr Duration kFirstDialWait = 10ms;
constexpr Duration kLongestNeededDialWait = 100ms;
constexpr Duration kLongestOptionalDialWait = 10s;

}  // namespace

UdpChannel::TcpState& UdpChannel::tcp() {
  if (!tcp_) tcp_ = std::make_unique<TcpState>();
  return *tcp_;
}

Duration UdpChannel::fallback_wait() const {
  using enum Carriers::Reach;
  const Carriers::Reach reach = !connection_ ? carriers_.last_reach : on_stream() ? kOnlyTcp : kUdp;
  if (!uses_udp_ || reach == kOnlyTcp) return 0s;
  const Duration timeout = shared_.reliable_state.peer_timeout;
  const Duration wait = reach == kUdp || peer_swamped_ ? kFallBackFromKnownAfter : kFallBackAfter;
  return timeout == 0s ? wait : std::min(wait, timeout / 5);
}

// A swamped peer has probably just dropped the hellos, and has no places for all that would follow.
bool UdpChannel::puts_off_fallback(const wire::PacketHeader& cookie) {
  if (state_ != State::kConnecting || tcp_->give_up_dial != kNever) return false;
  peer_swamped_ |= std::bit_cast<wire::Load>(cookie.number).swamped();
  return shared_.now - silent_since_ < fallback_wait();
}

void UdpChannel::dial_stream() {
  if (tcp().stream != nullptr || shared_.now < tcp_->next_dial) return;
  back_off_dials();
  const wire::Address from = selector_.listener(0).socket.address().with_port(0);
  try {
    tcp::Stream* stream = carriers_.streams.dial(net::scoped(from, selector_.interfaces()[0].index),
                                                 selector_.destinations[0], shared_.now);
    if (stream == nullptr) return;
    take_stream(*stream);
    if (is_open()) send_on_stream(bytes_of(make_check(stream->challenge, 0, 0)));
  } catch (const Error& error) {
    log::info("tcp: no connection to {}: {}", net::address_of(selector_.destinations[0]).text(),
              error.what());
    if (!uses_udp_ || on_stream()) last_error_ = error.code();
  }
}

void UdpChannel::back_off_dials() {
  const bool needed = !connection_ || on_stream() || connection_->refused();
  tcp_->dial_wait = std::clamp(2 * tcp_->dial_wait, kFirstDialWait,
                               needed ? kLongestNeededDialWait : kLongestOptionalDialWait);
  tcp_->next_dial = shared_.now + tcp_->dial_wait;
}

void UdpChannel::introduce(const wire::Hello& hello, tcp::Stream& stream) {
  behind_nat_ = stream.remote().host != shared_.sender_of(hello).address.host;
  take_stream(stream);
  tcp_->proven = true;
}

void UdpChannel::take_stream(tcp::Stream& stream) {
  tcp();
  drop_stream();
  tcp_->stream = &stream;
  carriers_.streams.adopt(stream, *this);
}

void UdpChannel::on_stream_proven(bool as_best) {
  tcp_->proven = tcp_->has_output = true;
  tcp_->cut_short = false;
  tcp_->dial_wait = 0s;
  tcp_->give_up_dial = kNever;
  connection_->on_stream_opened(as_best, shared_.now);
  if (carriers_.tcp_bulk == Settings::Choice::kYes) connection_->prefer_stream(true);
}

void UdpChannel::drop_stream() {
  if (tcp_->stream == nullptr) return;
  tcp_->stream->close();
  carriers_.streams.release(*std::exchange(tcp_->stream, nullptr));
  if (std::exchange(tcp_->proven, false) && connection_) connection_->on_stream_closed(shared_.now);
}

void UdpChannel::on_stream_closed() {
  tcp_->cut_short |= tcp_->proven && tcp_->stream->has_unparsed_input();
  set_part_follows(false);
  tcp_->source.on_stream_closed();
  tcp_->sink.on_stream_closed();
  schedule();
}

void UdpChannel::send_on_stream(ConstBytes packets) {
  carriers_.streams.touch(*tcp_->stream, shared_.now);
  if (!tcp_->part_follows) return tcp_->stream->send(packets);
  tcp_->stream->queue(packets);
  tcp_->stream->write();
}

bool UdpChannel::receive(const wire::PacketHeader& header, ConstBytes packet, tcp::Stream& stream) {
  using enum wire::PacketType;
  const bool own = tcp_ && tcp_->stream == &stream;
  if (!own && stream.owner != nullptr) return false;
  schedule();
  if (header.type == kPathCheck) return on_path_check(packet, stream);
  if (header.type >= kProbe && state_ != State::kConnecting && !(own && tcp_->proven)) return false;
  if (header.type == kReadRequest) return !is_open() || on_read_request(packet);
  if (header.type == kReadMiss) return !is_open() || on_read_miss(packet);
  // Whatever has that TCP port may be another endpoint, unless it is the way that has worked.
  if (header.type == kReset && is_open() && (!on_stream() || behind_nat_)) return false;
  if (header.type == kHello && !own) {
    if (const auto accept = pending_accept()) stream.send(bytes_of(*accept));
  }
  if (header.type == kCookie && own && puts_off_fallback(header)) {
    drop_stream();
    return true;
  }
  if (header.type == kAccept && own && state_ == State::kConnecting) tcp_->proven = true;
  return ReliableChannel::receive(header, packet, {shared_.now, shared_.now});
}

// Whether serve_stream has anything to do.
bool UdpChannel::needs_service() const {
  if (!tcp_ || gone()) return false;
  const tcp::Stream* stream = tcp_->stream;
  if (stream != nullptr && stream->closed()) return true;
  if (state_ == State::kConnecting)
    return shared_.now >= tcp_->give_up_dial && (stream == nullptr || !stream->established());
  return is_open() && tcp_->sink.has_finished();
}

void UdpChannel::serve_stream() {
  if (const tcp::Stream* stream = tcp_->stream; stream != nullptr && stream->closed()) {
    const int error = stream->error();
    const bool established = stream->established();
    drop_stream();
    // A sink that gives up a stalled read closes the stream, which the source sees as no error.
    if (choice_ && (error != 0 || choice_->timing()))
      choice_->on_tcp_interrupted(kFirstDialWait + tcp_->dial_wait);
    if (error != 0) on_stream_failed(error, established);
  }
  if (state_ == State::kConnecting && needs_service()) refuse_dial();
  if (is_open() && tcp_->sink.has_finished()) report_reads();
}

void UdpChannel::on_stream_failed(int error, bool established) {
  log::info("tcp: the connection to {} has failed: {}",
            net::address_of(selector_.destinations[0]).text(), errno_text(error));
  if (!uses_udp_ || on_stream()) last_error_ = error;
  if (state_ == State::kConnecting) {
    const bool udp_refused = tcp_->give_up_dial != kNever;
    const bool nobody = error == ECONNREFUSED || error == EPROTO;
    if ((udp_refused && !established) || (nobody && (udp_refused || !uses_udp_))) refuse_dial();
  } else if (error == ECONNREFUSED && is_open() && !behind_nat_) {
    on_refused(wire::PathId::kStream);
  }
}

}  // namespace weft::link::udp
