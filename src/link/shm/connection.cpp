#include "link/shm/connection.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::shm {
namespace {

constexpr Duration kRedialPause = 1ms;

const char* explain(CloseCause cause) {
  switch (cause) {
    case CloseCause::kClosed:
      return "it closed its endpoint";
    case CloseCause::kExited:
      return "its process ended with the endpoint open";
    case CloseCause::kRefused:
      return "nothing listens there any more";
    case CloseCause::kWrongKey:
      return kKeysDiffer;
    case CloseCause::kWrongVersion:
      return "its Weft speaks another wire version";
    case CloseCause::kLocalFailure:
      return "it cannot share memory: it has no descriptor or memory left, or changed its user";
    default:
      return "it gave up the connection after a protocol error, or for lack of memory";
  }
}

template <class T>
Mapped<T> map_enclosure(const Descriptor& memory) {
  if (!memory) throw Error(EMFILE, "no descriptor is left here to receive its shared memory");
  return map<T>(memory);
}

}  // namespace

Connection::Connection(Household& household, ControlShared& control, Descriptor socket,
                       const wire::Name& peer, const wire::SessionState& session)
    : ShmChannel(household),
      control_(control),
      peer_(peer),
      session_(session),
      state_(State::kDialling) {
  socket_ = std::move(socket);
  send_hello();
}

Connection::Connection(Household& household, ControlShared& control, Descriptor socket)
    : ShmChannel(household), control_(control), state_(State::kAnswering) {
  socket_ = std::move(socket);
  household_.host.poller().add(socket_.get(), this);
}

const std::string& Connection::key() const {
  return key_ == KeyKind::kOwn ? control_.key : control_.job_key;
}

// False if there is none, or it has been tried.
bool Connection::take_job_key() {
  return !control_.job_key.empty() && std::exchange(key_, KeyKind::kJob) == KeyKind::kOwn;
}

std::optional<CloseCause> Connection::check_hello(const Note& hello) {
  const std::optional<CloseCause> fault = find_fault(hello, key());
  return fault == CloseCause::kWrongKey && take_job_key() ? find_fault(hello, key()) : fault;
}

// False if it has to be tried again: a user may have only so many descriptors on their way.
bool Connection::greet(Note::Type type, std::initializer_list<const Descriptor*> enclosures) {
  if (send_note(socket_, make_greeting(type, control_.name, peer_, key()), enclosures)) return true;
  // If the peer has hung up already, its goodbye may be waiting to be read.
  if (errno == EPIPE || errno == ECONNRESET) return true;
  if (errno != ETOOMANYREFS) throw_errno("greeting a local peer");
  return false;
}

void Connection::send_hello() {
  if (!socket_ || !greet(Note::Type::kHello, {&household_.home_memory()})) return redial_later();
  household_.host.poller().add(socket_.get(), this);
}

void Connection::redial_later() {
  stop(true);
  drop_socket();
  redial_at = Clock::now() + kRedialPause;
  control_.redialling.push_back(*this);
}

void Connection::redial() {
  try {
    Call attempt = call(peer_);
    if (!attempt.socket && !attempt.busy)
      return fail({CloseCause::kRefused, explain(CloseCause::kRefused)});
    socket_ = std::move(attempt.socket);
    send_hello();
  } catch (const Error& error) {
    fail({CloseCause::kLocalFailure, error.what()});
  }
}

void Connection::on_ready(uint32_t events) {
  // A dialler that has given up is not worth a channel, but its goodbye may tell of a loss.
  const bool abandoned = state_ == State::kAnswering && (events & EPOLLHUP) != 0;
  try {
    while (state_ != State::kOver) {
      const Letter letter = receive_note(socket_);
      if (letter.state == Letter::State::kNothingYet) return;
      if (state_ == State::kParting) {
        if (letter.state == Letter::State::kHungUp) finish(true);
        continue;
      }
      if (letter.state == Letter::State::kHungUp) {
        return state_ == State::kDialling ? redial_later() : on_goodbye(CloseCause::kExited);
      }
      if (letter.note.type == Note::Type::kGoodbye)
        return on_goodbye(letter.note.cause, letter.note.final_state);
      if (!abandoned) {
        if (state_ != State::kOpen) on_note(letter);
      } else if (letter.note.type == Note::Type::kHello && !check_hello(letter.note)) {
        peer_ = letter.note.from;
      }
    }
  } catch (const Error& error) {
    if (state_ != State::kParting) fail({CloseCause::kLocalFailure, error.what()});
  }
}

void Connection::on_note(const Letter& letter) {
  if (!started()) return state_ == State::kAnswering ? on_hello(letter) : on_welcome(letter);
  if (letter.note.type != (state_ == State::kAnswering ? Note::Type::kReady : Note::Type::kOpen)) {
    return fail({CloseCause::kViolation, "it sent a note out of turn"});
  }
  if (state_ == State::kAnswering) {
    const auto answer =
        household_.host.on_connect_request(control_.link, *this, peer_, letter.note.session);
    if (!answer) return finish(true);
    send_note(socket_, {.type = Note::Type::kOpen, .session = *answer});
  } else {
    household_.host.on_connected(*this, letter.note.session);
  }
  state_ = State::kOpen;
  control_.activate(*this);
  household_.host.on_writable(*this);
}

void Connection::on_hello(const Letter& letter) {
  const Note& hello = letter.note;
  if (const auto fault = check_hello(hello)) return fail({*fault, explain(*fault)});
  if (hello.type != Note::Type::kHello || hello.to != control_.name ||
      !hello.from.address.complete()) {
    return fail({CloseCause::kViolation, "it sent a faulty hello"});
  }
  peer_ = hello.from;
  const Descriptor& home_memory = household_.home_memory();
  const Descriptor pair_memory = make_memory(sizeof(Pair));
  start(map<Pair>(pair_memory), map_enclosure<Home>(letter.enclosures[0]), false);
  if (!greet(Note::Type::kWelcome, {&home_memory, &pair_memory})) finish(true);
}

void Connection::on_welcome(const Letter& letter) {
  if (const auto fault = find_fault(letter.note, key())) return fail({*fault, explain(*fault)});
  if (letter.note.type != Note::Type::kWelcome || letter.note.from != peer_) {
    return fail({CloseCause::kViolation, "it sent a faulty welcome"});
  }
  start(map_enclosure<Pair>(letter.enclosures[1]), map_enclosure<Home>(letter.enclosures[0]), true);
  send_note(socket_, {.type = Note::Type::kReady, .session = session_});
}

void Connection::on_goodbye(CloseCause cause, const std::optional<wire::FinalState>& final_state) {
  if (state_ == State::kDialling && cause == CloseCause::kWrongKey && take_job_key())
    return redial_later();
  // What the peer wrote before it went is still to be delivered. A ring holds only so much.
  const bool known_to_host = state_ != State::kAnswering;
  for (size_t round = 0; round < kRingSize / kCacheLine && state_ == State::kOpen && readable();
       ++round) {
    if (!deliver()) break;
  }
  if (state_ == State::kOver || state_ == State::kParting) return;
  finish(true);
  if (cause > CloseCause::kLocalFailure) cause = CloseCause::kViolation;
  if (known_to_host) return household_.host.on_closed(*this, {cause, explain(cause), final_state});
  const bool lost_data = final_state && final_state->loss != wire::FinalState::Loss::kNone;
  if (lost_data && peer_.address.complete()) household_.host.on_connect_abandoned(peer_);
}

void Connection::fail(const CloseInfo& close_info) {
  const bool known_to_host = state_ != State::kAnswering;
  close(close_info.cause, {});
  if (known_to_host) return household_.host.on_closed(*this, close_info);
  log::warn("refused a local peer: {}", close_info.detail);
}

void Connection::close(CloseCause cause, const wire::FinalState& final_state) {
  if (socket_)
    send_note(socket_, {.type = Note::Type::kGoodbye, .cause = cause, .final_state = final_state});
  stop(false);
  if (!has_loans()) return finish(false);
  state_ = State::kParting;
  shutdown(socket_.get(), SHUT_WR);
}

void Connection::finish(bool peer_gone) {
  state_ = State::kOver;
  stop(peer_gone);
  drop_socket();
  ListNode<Redialling>::unlink();
  control_.finished.push_back(this);
}

void Connection::drop_socket() {
  if (socket_) household_.host.poller().remove(socket_.get(), this);
  socket_.reset();
}

}  // namespace weft::link::shm
