// Non-blocking Unix sockets in the abstract namespace, which can pass descriptors.
#pragma once

#include <sys/types.h>

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace weft::unix_socket {

inline constexpr size_t kMaxDescriptors = 2;

// `type` is SOCK_STREAM or SOCK_SEQPACKET. Throws Error.
Descriptor open(int type);

// Both return false, with errno set, on failure. `name` is without its leading zero byte.
bool listen(const Descriptor& socket, std::string_view name);
bool connect(const Descriptor& socket, std::string_view name);

// Empty, with errno set, if no connection waits or it cannot be taken.
Descriptor accept(const Descriptor& listener);

// The peer's pid (0 outside this pid namespace), or nothing if the peer is another user.
std::optional<pid_t> peer_of_same_user(const Descriptor& socket);

// False, with errno set, if the message was not sent.
bool send(const Descriptor& socket, ConstBytes message,
          std::initializer_list<const Descriptor*> descriptors = {});

// Returns what recvmsg does. Passed descriptors go into `descriptors`, as far as there is room.
ssize_t receive(const Descriptor& socket, Bytes message, std::span<Descriptor> descriptors);

}  // namespace weft::unix_socket
