#include "link/interfaces.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/error.hpp"

namespace weft::link {
namespace {

using Kind = NetworkInterface::Kind;
using Interfaces = std::vector<NetworkInterface>;

bool usable(const NetworkInterface& interface) {
  return interface.up && !interface.addresses.empty();
}

// Ties go by name, not by index, so that like hosts agree whatever order their drivers loaded in.
auto rank(const NetworkInterface& interface) {
  return std::tuple<uint64_t, Kind, uint64_t, const std::string&>(
      interface.default_route.value_or(UINT64_MAX), interface.kind, ~interface.speed,
      interface.name);
}

const NetworkInterface* with_name(const Interfaces& all, const std::string& name) {
  const auto found = std::find_if(all.begin(), all.end(),
                                  [&](const NetworkInterface& one) { return one.name == name; });
  return found == all.end() ? nullptr : &*found;
}

[[noreturn]] void refuse(const Interfaces& all, const std::string& name, const char* fault) {
  std::string choices;
  for (const NetworkInterface& interface : all) {
    if (usable(interface)) choices += (choices.empty() ? "" : ", ") + interface.name;
  }
  throw Error(EINVAL, fmt::format("FI_WEFT_IFACE names '{}', which {}; usable interfaces: {}", name,
                                  fault, choices.empty() ? "none" : choices));
}

}  // namespace

wire::Address InterfaceAddress::subnet() const {
  wire::Address result = address;
  unsigned left = prefix_length;
  for (uint8_t& byte : result.host) {
    const unsigned kept = std::min(left, 8U);
    byte &= 0xff00U >> kept;
    left -= kept;
  }
  return result;
}

bool InterfaceAddress::covers(const wire::Address& other) const {
  return address.kind == other.kind &&
         (address.host == other.host || (address.loopback() && other.loopback()));
}

Interfaces choose_interfaces(Interfaces all, std::span<const std::string> names) {
  std::sort(all.begin(), all.end(),
            [](const auto& left, const auto& right) { return rank(left) < rank(right); });
  if (names.empty()) {
    std::erase_if(all, [](const NetworkInterface& interface) { return !usable(interface); });
    return all;
  }
  Interfaces chosen;
  for (const std::string& name : names) {
    const NetworkInterface* interface = with_name(all, name);
    if (interface == nullptr) refuse(all, name, "does not exist");
    if (!interface->up) refuse(all, name, "is down");
    if (!usable(*interface)) refuse(all, name, "has no usable address");
    if (with_name(chosen, name) == nullptr) chosen.push_back(*interface);
  }
  return chosen;
}

std::string fabric_name(const NetworkInterface& interface, const InterfaceAddress& address) {
  std::string subnet = fmt::format("{}/{}", address.subnet().host_text(), address.prefix_length);
  if (interface.rdma) return fmt::format("{}-{}", interface.rdma->kind, subnet);
  if (interface.kind == Kind::kNic) return subnet;
  return fmt::format("{}@{}", subnet, interface.name);
}

}  // namespace weft::link
