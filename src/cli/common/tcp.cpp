#include "cli/common/tcp.hpp"

#include <fmt/core.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <future>
#include <memory>
#include <thread>

#include "cli/common/framed_socket.hpp"

namespace weft::cli {
namespace {

constexpr Duration kResolverTimeout = 5s;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList ask_resolver(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (error != 0) {
    throw Error(ENOENT, fmt::format("cannot resolve '{}': {}", host, gai_strerror(error)));
  }
  return {list, freeaddrinfo};
}

// With a name server that is silent, getaddrinfo takes ten seconds or more and cannot be stopped.
AddressList resolve(const std::string& host, uint16_t port, Duration timeout = kResolverTimeout) {
  std::packaged_task<AddressList()> task([host, port] { return ask_resolver(host, port); });
  std::future<AddressList> answer = task.get_future();
  std::thread asker(std::move(task));
  if (answer.wait_for(timeout) == std::future_status::timeout) {
    asker.detach();
    throw Error(ETIMEDOUT, fmt::format("cannot resolve '{}': the name server is silent", host));
  }
  asker.join();
  return answer.get();
}

// For --bind, where an interface's name is the likely mistake.
AddressList resolve_own(const std::string& host, uint16_t port) {
  try {
    return resolve(host, port);
  } catch (const Error&) {
    if (if_nametoindex(host.c_str()) == 0) throw;
    throw Error(EINVAL, fmt::format("'{}' is an interface: give one of its addresses", host));
  }
}

const char* advice_on(int connect_error) {
  if (connect_error == ECONNREFUSED) return "; start the other side with --listen";
  return connect_error == ETIMEDOUT ? "; a firewall may drop that TCP port" : "";
}

Descriptor open_socket(int family, int flags = 0) {
  return Descriptor::open([&] { return socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0); });
}

void set_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

bool bind_to_one(const Descriptor& socket, int family, const addrinfo* list) {
  errno = EAFNOSUPPORT;
  for (; list != nullptr; list = list->ai_next) {
    if (list->ai_family == family && bind(socket.get(), list->ai_addr, list->ai_addrlen) == 0) {
      return true;
    }
  }
  return false;
}

// Returns 0 or an errno.
int connect_by(const Descriptor& socket, const addrinfo& target, Time deadline) {
  if (connect(socket.get(), target.ai_addr, target.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd watch{socket.get(), POLLOUT};
  if (!poll_until(&watch, 1, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

TcpAddress address_by(decltype(&getsockname) query, const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (query(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno("the control connection broke");
  }
  return numeric_address(address);
}

}  // namespace

Descriptor tcp_listen(const std::string& host, uint16_t port) {
  const char* every_address = open_socket(AF_INET6) ? "::" : "0.0.0.0";
  const AddressList list = resolve_own(host.empty() ? every_address : host, port);
  int cause = 0;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    Descriptor socket = open_socket(entry->ai_family);
    if (socket) {
      set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
      if (entry->ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind_to_one(socket, entry->ai_family, entry) && listen(socket.get(), 1) == 0) {
        return socket;
      }
    }
    cause = errno;
  }
  throw Error(cause, fmt::format("cannot listen on {}port {}: {}", host.empty() ? "" : host + " ",
                                 port, errno_text(cause)));
}

Descriptor tcp_accept(const Descriptor& listener) {
  Descriptor socket =
      Descriptor::open([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); });
  if (!socket) throw_errno("accept");
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor tcp_accept_one(const std::string& host, uint16_t port) {
  const Descriptor listener = tcp_listen(host, port);
  const TcpAddress address = local_address(listener);
  fmt::print(stderr, "weft: listening on {} port {}\n",
             host.empty() ? "every address," : address.host, address.port);
  return tcp_accept(listener);
}

Descriptor tcp_connect(const std::string& host, uint16_t port, const std::string& source,
                       Duration timeout) {
  const AddressList targets = resolve(host, port, std::max<Duration>(timeout, 1s));
  const AddressList sources =
      source.empty() ? AddressList(nullptr, freeaddrinfo) : resolve_own(source, 0);
  const Time last_try = Clock::now() + std::min<Duration>(timeout, 2s);
  for (;; std::this_thread::sleep_for(50ms)) {
    int cause = 0;
    for (const addrinfo* target = targets.get(); target != nullptr; target = target->ai_next) {
      Descriptor socket = open_socket(target->ai_family, SOCK_NONBLOCK);
      const bool ready =
          socket && (!sources || bind_to_one(socket, target->ai_family, sources.get()));
      const int error = ready ? connect_by(socket, *target, Clock::now() + timeout) : errno;
      if (error == 0) {
        set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
        return socket;
      }
      if (cause != ECONNREFUSED) cause = error;
    }
    if (cause != ECONNREFUSED || Clock::now() >= last_try) {
      throw Error(cause, fmt::format("cannot connect to {} port {}{}: {}{}", host, port,
                                     sources ? " from " + source : "", errno_text(cause),
                                     advice_on(cause)));
    }
  }
}

TcpAddress local_address(const Descriptor& socket) {
  return address_by(getsockname, socket);
}

TcpAddress remote_address(const Descriptor& socket) {
  return address_by(getpeername, socket);
}

TcpAddress numeric_address(const sockaddr_storage& address) {
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  const int error = getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof address, host,
                                sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  if (error != 0) throw Error(EINVAL, fmt::format("not an IP address: {}", gai_strerror(error)));
  constexpr std::string_view kMapped = "::ffff:";
  std::string text = host;
  if (text.starts_with(kMapped) && text.find('.') != std::string::npos) {
    text.erase(0, kMapped.size());
  }
  return {text, static_cast<uint16_t>(std::stoi(port))};
}

}  // namespace weft::cli
