#include "link/shm/meeting.hpp"

#include <fmt/core.h>
#include <sodium.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"
#include "wire/version.hpp"

namespace weft::link::shm {
namespace {

constexpr size_t kMostEnclosures = std::tuple_size_v<decltype(Letter::enclosures)>;

struct Control {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostEnclosures * sizeof(int))> bytes{};
};

struct SocketName {
  explicit SocketName(const wire::Name& name) {
    // The first byte stays 0, which makes the name abstract.
    const char* end =
        fmt::format_to(&address.sun_path[1], "weft/{}/{}", name.address.text(), name.context);
    size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

Descriptor make_socket() {
  Descriptor result = Descriptor::open(
      [] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!result) throw_errno("making a Unix socket");
  return result;
}

ucred credentials_of(const Descriptor& socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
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
  Descriptor listener = make_socket();
  const SocketName socket_name(name);
  if (bind(listener.get(), socket_name.get(), socket_name.size) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno(fmt::format("listening for local peers as {}", name.text()));
  }
  return listener;
}

Call call(const wire::Name& name) {
  Descriptor socket = make_socket();
  const SocketName socket_name(name);
  if (connect(socket.get(), socket_name.get(), socket_name.size) != 0) {
    return {.busy = errno == EAGAIN};
  }
  if (!same_user(socket)) return {};
  return {.socket = std::move(socket)};
}

Descriptor answer(const Descriptor& listener) {
  return Descriptor::open(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

bool same_user(const Descriptor& socket) {
  return credentials_of(socket).uid == geteuid();
}

pid_t peer_process(const Descriptor& socket) {
  return credentials_of(socket).pid;
}

bool hung_up(const Descriptor& socket) {
  pollfd entry{.fd = socket.get()};
  return poll(&entry, 1, 0) > 0;
}

bool send_note(const Descriptor& socket, const Note& note,
               std::initializer_list<const Descriptor*> enclosures) {
  iovec body{const_cast<Note*>(&note), sizeof note};
  msghdr message{.msg_iov = &body, .msg_iovlen = 1};
  Control control;
  if (enclosures.size() != 0) {
    const size_t size = enclosures.size() * sizeof(int);
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    auto* next = store(control.bytes.data(), cmsghdr{CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS});
    for (const Descriptor* enclosure : enclosures) next = store(next, enclosure->get());
  }
  return sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0;
}

Letter receive_note(const Descriptor& socket) {
  Letter letter;
  iovec body{&letter.note, sizeof letter.note};
  Control control;
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ForkBarrier barrier;
  ssize_t size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
  // A peer that closed with our notes unread is reported first. Its own notes are still there.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return letter;
  letter.state = size > 0 ? Letter::State::kNote : Letter::State::kHungUp;

  const cmsghdr* rights = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return letter;
  for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; ++i) {
    letter.enclosures.at(i) =
        Descriptor::open([&] { return load<int>(CMSG_DATA(rights) + i * sizeof(int)); });
  }
  return letter;
}

}  // namespace weft::link::shm
