#include "link/shm/control_socket.hpp"

#include <fmt/core.h>
#include <sodium.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/unix_socket.hpp"
#include "wire/version.hpp"

namespace weft::link::shm {
namespace {

std::string socket_name(const wire::Name& name) {
  return fmt::format("weft/{}/{}", name.address.text(), name.context);
}

Proof prove(const Note& greeting, std::string_view key) {
  Proof proof{};
  crypto_generichash_state state;
  crypto_generichash_init(&state, nullptr, 0, proof.size());
  crypto_generichash_update(&state, reinterpret_cast<const uint8_t*>(&greeting),
                            offsetof(Note, proof));
  crypto_generichash_update(&state, reinterpret_cast<const uint8_t*>(key.data()), key.size());
  crypto_generichash_final(&state, proof.data(), proof.size());
  return proof;
}

}  // namespace

Note make_greeting(Note::Type type, const wire::Name& from, const wire::Name& to,
                   std::string_view key) {
  Note greeting{.type = type, .version = wire::kVersion, .from = from, .to = to};
  greeting.proof = prove(greeting, key);
  return greeting;
}

std::optional<CloseCause> find_fault(const Note& greeting, std::string_view key) {
  if (greeting.version != wire::kVersion) return CloseCause::kWrongVersion;
  if (crypto_verify_32(prove(greeting, key).data(), greeting.proof.data()) != 0) {
    return CloseCause::kWrongKey;
  }
  return std::nullopt;
}

Descriptor listen_as(const wire::Name& name) {
  Descriptor listener = unix_socket::open(SOCK_SEQPACKET);
  if (!unix_socket::listen(listener, socket_name(name))) {
    throw_errno(fmt::format("listening for local peers as {}", name.text()));
  }
  return listener;
}

Call call(const wire::Name& name) {
  Descriptor socket = unix_socket::open(SOCK_SEQPACKET);
  if (!unix_socket::connect(socket, socket_name(name))) return {.busy = errno == EAGAIN};
  if (!unix_socket::peer_of_same_user(socket)) return {};
  return {.socket = std::move(socket)};
}

bool hung_up(const Descriptor& socket) {
  pollfd entry{.fd = socket.get()};
  return poll(&entry, 1, 0) > 0;
}

bool send_note(const Descriptor& socket, const Note& note,
               std::initializer_list<const Descriptor*> enclosures) {
  return unix_socket::send(socket, bytes_of(note), enclosures);
}

Letter receive_note(const Descriptor& socket) {
  Letter letter;
  const Bytes room = std::as_writable_bytes(std::span(&letter.note, 1));
  ssize_t size = unix_socket::receive(socket, room, letter.enclosures);
  // A peer that closed with our notes unread is reported first. Its own notes are still there.
  if (size < 0 && errno == ECONNRESET) size = unix_socket::receive(socket, room, letter.enclosures);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return letter;
  letter.state = size > 0 ? Letter::State::kNote : Letter::State::kHungUp;
  return letter;
}

}  // namespace weft::link::shm
