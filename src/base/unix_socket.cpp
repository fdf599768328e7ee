#include "base/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <utility>

#include "base/error.hpp"

namespace weft::unix_socket {
namespace {

struct ControlBuffer {
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

// The first byte of the path stays 0, which makes the name abstract.
struct AbstractName {
  explicit AbstractName(std::string_view name)
      : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                    name.copy(&address.sun_path[1], sizeof address.sun_path - 1))) {
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

}  // namespace

Descriptor open(int type) {
  Descriptor result =
      Descriptor::open([&] { return ::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!result) throw_errno("making a Unix socket");
  return result;
}

bool listen(const Descriptor& socket, std::string_view name) {
  const AbstractName address(name);
  return bind(socket.get(), address.get(), address.size) == 0 &&
         ::listen(socket.get(), SOMAXCONN) == 0;
}

bool connect(const Descriptor& socket, std::string_view name) {
  const AbstractName address(name);
  return ::connect(socket.get(), address.get(), address.size) == 0;
}

Descriptor accept(const Descriptor& listener) {
  return Descriptor::open(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

std::optional<pid_t> peer_of_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == geteuid() ? std::optional(peer.pid) : std::nullopt;
}

bool send(const Descriptor& socket, ConstBytes message,
          std::initializer_list<const Descriptor*> descriptors) {
  iovec body{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1};
  ControlBuffer control;
  if (descriptors.size() != 0) {
    const size_t size = descriptors.size() * sizeof(int);
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(size);
    auto* next = store(control.bytes.data(), cmsghdr{CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS});
    for (const Descriptor* descriptor : descriptors) next = store(next, descriptor->get());
  }
  return sendmsg(socket.get(), &header, MSG_NOSIGNAL) >= 0;
}

ssize_t receive(const Descriptor& socket, Bytes message, std::span<Descriptor> descriptors) {
  iovec body{message.data(), message.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const ForkBarrier barrier;
  const ssize_t size = recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = size > 0 ? CMSG_FIRSTHDR(&header) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return size;
  for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= rights->cmsg_len; ++i) {
    Descriptor passed =
        Descriptor::open([&] { return load<int>(CMSG_DATA(rights) + i * sizeof(int)); });
    if (i < descriptors.size()) descriptors[i] = std::move(passed);
  }
  return size;
}

}  // namespace weft::unix_socket
