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

KeyProof prove(const ControlMessage& handshake, std::string_view key) {
  KeyProof proof{};
  crypto_generichash_state state;
  crypto_generichash_init(&state, nullptr, 0, proof.size());
  crypto_generichash_update(&state, reinterpret_cast<const uint8_t*>(&handshake),
                            offsetof(ControlMessage, proof));
  crypto_generichash_update(&state, reinterpret_cast<const uint8_t*>(key.data()), key.size());
  crypto_generichash_final(&state, proof.data(), proof.size());
  return proof;
}

}  // namespace

ControlMessage make_handshake(ControlMessage::Type type, const wire::Name& from,
                              const wire::Name& to, std::string_view key) {
  ControlMessage handshake{.type = type, .version = wire::kVersion, .from = from, .to = to};
  handshake.proof = prove(handshake, key);
  return handshake;
}

std::optional<CloseCause> check_handshake(const ControlMessage& handshake, std::string_view key) {
  if (handshake.version != wire::kVersion) return CloseCause::kWrongVersion;
  if (crypto_verify_32(prove(handshake, key).data(), handshake.proof.data()) != 0) {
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

ConnectResult connect_to(const wire::Name& name) {
  Descriptor socket = unix_socket::open(SOCK_SEQPACKET);
  if (!unix_socket::connect(socket, socket_name(name))) return {.busy = errno == EAGAIN};
  if (!unix_socket::peer_of_same_user(socket)) return {};
  return {.socket = std::move(socket)};
}

bool hung_up(const Descriptor& socket) {
  pollfd entry{.fd = socket.get()};
  return poll(&entry, 1, 0) > 0;
}

bool send_message(const Descriptor& socket, const ControlMessage& message,
                  std::initializer_list<const Descriptor*> fds) {
  return unix_socket::send(socket, bytes_of(message), fds);
}

ReceivedMessage receive_message(const Descriptor& socket) {
  ReceivedMessage received;
  const Bytes room = std::as_writable_bytes(std::span(&received.message, 1));
  ssize_t size = unix_socket::receive(socket, room, received.fds);
  // A peer that closed with our messages unread is reported before its own messages.
  if (size < 0 && errno == ECONNRESET) size = unix_socket::receive(socket, room, received.fds);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return received;
  received.state = size > 0 ? ReceivedMessage::State::kMessage : ReceivedMessage::State::kHungUp;
  return received;
}

}  // namespace weft::link::shm
