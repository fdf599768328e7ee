#include "stats/snapshot.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/resources.hpp"

namespace weft {
namespace {

constexpr std::string_view kNamePrefix = "weft-top/";

// One byte, with room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

// `attach` binds or connects.
template <class Attach>
Descriptor open_named(const SnapshotSource& source, Attach attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const char* end =
      fmt::format_to_n(&address.sun_path[1], sizeof address.sun_path - 1, "{}{}/{}/{}", kNamePrefix,
                       source.user, source.process, source.address)
          .out;
  const auto size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  Descriptor result = Descriptor::open(
      [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (result && !attach(result.get(), reinterpret_cast<const sockaddr*>(&address), size)) {
    const int cause = errno;
    result.reset();
    errno = cause;
  }
  return result;
}

void append(const Descriptor& file, ConstBytes bytes) {
  while (!bytes.empty()) {
    const ssize_t size = write(file.get(), bytes.data(), bytes.size());
    if (size <= 0) throw_errno("writing a snapshot");
    bytes = bytes.subspan(static_cast<size_t>(size));
  }
}

bool read_at(const Descriptor& file, size_t offset, Bytes into) {
  return pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset)) ==
         std::ssize(into);
}

}  // namespace

std::optional<SnapshotSource> SnapshotSource::from_name(std::string_view name) {
  if (!name.starts_with(kNamePrefix)) return std::nullopt;
  name.remove_prefix(kNamePrefix.size());
  const auto take_number = [&name] {
    const size_t length = std::min(name.find('/'), name.size());
    const std::optional<size_t> number = parse_count(name.substr(0, length));
    name.remove_prefix(std::min(length + 1, name.size()));
    return number;
  };
  const std::optional<size_t> user = take_number();
  const std::optional<size_t> process = take_number();
  if (!user || !process || name.empty()) return std::nullopt;
  return SnapshotSource{static_cast<uid_t>(*user), static_cast<pid_t>(*process), std::string(name)};
}

Descriptor SnapshotSource::listen() const {
  return open_named(*this, [](int socket, const sockaddr* name, socklen_t size) {
    return bind(socket, name, size) == 0 && ::listen(socket, SOMAXCONN) == 0;
  });
}

Descriptor SnapshotSource::call() const {
  return open_named(*this, [](int socket, const sockaddr* name, socklen_t size) {
    return connect(socket, name, size) == 0;
  });
}

std::optional<pid_t> own_users_process(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == geteuid() ? std::optional(peer.pid) : std::nullopt;
}

void send_snapshot(const Descriptor& socket, const Snapshot& snapshot) {
  const Descriptor file = make_memory_file(
      "weft-top", sizeof snapshot.endpoint + std::span(snapshot.peers).size_bytes());
  append(file, bytes_of(snapshot.endpoint));
  append(file, std::as_bytes(std::span(snapshot.peers)));
  Envelope envelope;
  store(store(envelope.control.data(), cmsghdr{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}),
        file.get());
  if (sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    throw_errno("sending a snapshot");
  }
}

Snapshot receive_snapshot(const Descriptor& socket) {
  Envelope envelope;
  const Descriptor file = Descriptor::open([&] {
    if (recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) <= 0) return -1;
    const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
    return rights != nullptr && rights->cmsg_type == SCM_RIGHTS ? load<int>(CMSG_DATA(rights)) : -1;
  });
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) throw Error(ECONNRESET, "no snapshot came");

  Snapshot snapshot;
  constexpr size_t kHead = sizeof snapshot.endpoint;
  if (!read_at(file, 0, std::as_writable_bytes(std::span(&snapshot.endpoint, 1))) ||
      snapshot.endpoint.version != EndpointSnapshot::kVersion) {
    throw Error(EPROTONOSUPPORT, "the snapshot is of another version");
  }
  snapshot.peers.resize((static_cast<size_t>(status.st_size) - kHead) / sizeof(PeerSnapshot));
  if (!read_at(file, kHead, std::as_writable_bytes(std::span(snapshot.peers)))) {
    throw Error(EPROTO, "the snapshot is cut short");
  }
  for (PeerSnapshot& peer : snapshot.peers) peer.address.back() = peer.link.back() = '\0';
  return snapshot;
}

}  // namespace weft
