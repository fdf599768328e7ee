#include "wire/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/hash.hpp"

namespace weft::wire {

std::optional<Address> Address::from_sockaddr(const void* address, size_t size) {
  if (address == nullptr || size < sizeof(sockaddr_in)) return std::nullopt;
  const auto family = load<sa_family_t>(address);
  Address result;
  if (family == AF_INET) {
    const auto v4 = load<sockaddr_in>(address);
    result = {Kind::kIpv4, ntohs(v4.sin_port)};
    store(result.host.data(), v4.sin_addr);
  } else if (family == AF_INET6 && size >= sizeof(sockaddr_in6)) {
    const auto v6 = load<sockaddr_in6>(address);
    result = {Kind::kIpv6, ntohs(v6.sin6_port)};
    store(result.host.data(), v6.sin6_addr);
  } else {
    return std::nullopt;
  }
  return result;
}

std::optional<Address> Address::from_public(const void* address, size_t size) {
  if (address != nullptr && size >= sizeof(Address) && load<Kind>(address) == Kind::kVerbs) {
    return load<Address>(address);
  }
  return from_sockaddr(address, size);
}

void Address::to_public(void* to, size_t room) const {
  const SocketAddress socket = to_sockaddr();
  copy_bytes(to, verbs() ? static_cast<const void*>(this) : &socket, std::min(room, public_size()));
}

SocketAddress Address::to_sockaddr() const {
  SocketAddress result;
  if (kind == Kind::kIpv4) {
    result.v4.sin_family = AF_INET;
    result.v4.sin_port = htons(port);
    result.v4.sin_addr = load<in_addr>(host.data());
  } else {
    result.v6.sin6_family = AF_INET6;
    result.v6.sin6_port = htons(port);
    result.v6.sin6_addr = load<in6_addr>(host.data());
  }
  return result;
}

bool Address::loopback() const {
  if (kind == Kind::kIpv4) return host[0] == IN_LOOPBACKNET;
  return std::memcmp(host.data(), &in6addr_loopback, host.size()) == 0;
}

bool Address::complete() const {
  if (any_host()) return false;
  // A qkey with its top bit set is privileged.
  if (verbs()) return queue_pair <= kMaxQueuePair && qkey != 0 && qkey <= INT32_MAX;
  if (port == 0 || queue_pair != 0 || qkey != 0) return false;
  if (kind == Kind::kIpv6) return true;
  return kind == Kind::kIpv4 &&
         std::all_of(host.begin() + 4, host.end(), [](uint8_t byte) { return byte == 0; });
}

std::string Address::host_text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  inet_ntop(family(), host.data(), buffer.data(), buffer.size());
  return buffer.data();
}

std::string Address::text() const {
  if (kind == Kind::kIpv4) return fmt::format("{}:{}", host_text(), port);
  if (!verbs()) return fmt::format("[{}]:{}", host_text(), port);
  const std::string lid = port == 0 ? "" : fmt::format(":{}", port);
  return fmt::format("[{}]:{}:{}{}", host_text(), queue_pair, qkey, lid);
}

size_t Address::hash() const {
  uint64_t mixed = port + (uint64_t{qkey} << 32 | queue_pair);
  for (size_t offset = 0; offset < host.size(); offset += sizeof mixed) {
    mixed = mix((mixed * 0x9e3779b97f4a7c15) ^ load<uint64_t>(&host[offset]));
  }
  return mixed;
}

std::string Name::text() const {
  if (context == 0) return address.text();
  return fmt::format("{} (context {})", address.text(), context);
}

}  // namespace weft::wire
