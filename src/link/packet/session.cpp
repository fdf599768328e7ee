#include "link/packet/session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft::link::packet {
namespace {

constexpr int kCloseTries = 7;
constexpr Duration kFirstCloseWait = 500us;
constexpr Duration kLongestCloseWait = 60ms;

wire::Farewell farewell_for(Cause cause) {
  if (cause == Cause::kClosed) return wire::Farewell::kClosed;
  return cause == Cause::kExited ? wire::Farewell::kExited : wire::Farewell::kViolation;
}

Ending ending_for(wire::Farewell farewell) {
  switch (farewell) {
    case wire::Farewell::kClosed:
      return {Cause::kClosed, "closed its endpoint"};
    case wire::Farewell::kExited:
      return {Cause::kExited, "exited with its endpoint open"};
    default:
      return {Cause::kViolation, "gave up the connection after a protocol error"};
  }
}

}  // namespace

Session::~Session() {
  hub_.timers.cancel(*this);
}

void Session::on_timer(Time due) {
  if (state_ == State::kConnecting) {
    retry_hello(due);
  } else if (state_ == State::kClosing) {
    send_close();
  } else if (state_ == State::kOpen) {
    on_open_timer(due);
  }
}

void Session::time_out() {
  const double seconds = std::chrono::duration<double>(hub_.commons.peer_timeout).count();
  std::string detail = fmt::format("did not answer for {:g} s (FI_WEFT_PEER_TIMEOUT)", seconds);
  if (const std::string last = trouble(); !last.empty()) {
    detail += "; the last network error was: " + last;
  }
  end(Cause::kTimedOut, std::move(detail));
}

bool Session::receive_control(const wire::PacketHeader& header, ConstBytes packet) {
  if (state_ == State::kGone) return true;
  if (header.type == wire::PacketType::kClose) return on_close(header, packet);
  if (state_ == State::kConnecting) return on_handshake_reply(header, packet);
  if (header.type == wire::PacketType::kReset) {
    if (packet.size() != sizeof header) return false;
    if (state_ == State::kClosing) {
      forget();
    } else {
      end(Cause::kReset, "does not know the connection: it has restarted, or has given us up");
    }
  } else if (header.type == wire::PacketType::kHello && state_ == State::kOpen) {
    send_accept();
  }
  return true;  // the rest is late
}

bool Session::on_close(const wire::PacketHeader& header, ConstBytes packet) {
  const auto close = wire::decode_close(packet);
  if (!close) return false;
  send(wire::make_header(id_, wire::PacketType::kReset, sizeof header),
       wire::path_id(wire::route_of(header.path), 0));
  if (state_ == State::kClosing) {
    forget();
    return true;
  }
  if (state_ == State::kOpen) on_final_ack(close->acknowledged);
  Ending ending = ending_for(close->cause);
  end(ending.cause, std::move(ending.detail));
  return true;
}

void Session::close(Cause cause) {
  if (state_ != State::kOpen) {
    if (state_ == State::kConnecting) forget();
    return;
  }
  stop();
  state_ = State::kClosing;
  ++hub_.closing;
  farewell_ = farewell_for(cause);
  hub_.timers.cancel(*this);
  hub_.read_clock();
  hub_.note_traffic();
  send_close();
}

void Session::send_close() {
  if (closes_sent_ == kCloseTries) {
    forget();
    return;
  }
  const auto [path, acknowledged, answer_time] = parting(closes_sent_);
  send(wire::Close{wire::make_header(id_, wire::PacketType::kClose, sizeof(wire::Close), path),
                   acknowledged, farewell_},
       path);
  const Duration wait = std::max(answer_time, kFirstCloseWait) * (1 << closes_sent_);
  ++closes_sent_;
  hub_.timers.fire_by(*this, hub_.now + std::min(wait, kLongestCloseWait));
}

void Session::fail(const std::exception& error) {
  if (state_ == State::kOpen || state_ == State::kConnecting) {
    end(Cause::kLocalFailure, std::string("given up here: ") + error.what());
  } else {
    forget();
  }
}

void Session::end(Cause cause, std::string detail) {
  forget();
  hub_.host.on_closed(*this, {cause, std::move(detail)});
}

void Session::forget() {
  if (state_ == State::kOpen) stop();
  if (state_ == State::kClosing) --hub_.closing;
  state_ = State::kGone;
  hub_.timers.cancel(*this);
  enlist();
}

}  // namespace weft::link::packet
