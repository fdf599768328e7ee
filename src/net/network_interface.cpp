// Nothing is read from /sys/class/net, which may show another namespace's interfaces under the same
// names. The driver gives the PCI address, and /sys/bus/pci is the same in every namespace.
#include "net/network_interface.hpp"

#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "net/netlink.hpp"

namespace weft::net {
namespace {

NetworkInterface* with_index(Interfaces& all, unsigned index) {
  const auto found = std::find_if(all.begin(), all.end(),
                                  [&](const NetworkInterface& one) { return one.index == index; });
  return found == all.end() ? nullptr : &*found;
}

std::string hex_pairs(ConstBytes bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    text += fmt::format("{}{:02x}", text.empty() ? "" : ":", static_cast<unsigned>(byte));
  }
  return text;
}

// `software` is the kind that `ip link add` takes, and is empty for hardware.
InterfaceKind kind_of(const ifinfomsg& link, const std::string& software) {
  if ((link.ifi_flags & IFF_LOOPBACK) != 0) return InterfaceKind::kLoopback;
  if (software == "bridge" || software == "dummy") return InterfaceKind::kBridge;
  if (link.ifi_type == ARPHRD_ETHER || link.ifi_type == ARPHRD_INFINIBAND)
    return InterfaceKind::kNic;
  return InterfaceKind::kTunnel;
}

const char* link_type_of(const ifinfomsg& link) {
  if (link.ifi_type == ARPHRD_ETHER) return "Ethernet";
  if (link.ifi_type == ARPHRD_INFINIBAND) return "InfiniBand";
  return link.ifi_type == ARPHRD_LOOPBACK ? "Loopback" : "";
}

Interfaces read_links(Netlink& netlink) {
  Interfaces all;
  std::vector<unsigned> with_uplink;
  for (const auto& row : netlink.dump(RTM_GETLINK, sizeof(ifinfomsg))) {
    const auto [link, attributes] = NetlinkRow<ifinfomsg>(row);
    const auto software = NetlinkAttributes(attributes.bytes(IFLA_LINKINFO)).text(IFLA_INFO_KIND);
    // IFF_RUNNING follows the carrier up to a second late.
    const bool carrier = (link.ifi_flags & (IFF_RUNNING | IFF_LOWER_UP)) != 0;
    all.push_back({.name = attributes.text(IFLA_IFNAME),
                   .index = static_cast<unsigned>(link.ifi_index),
                   .mtu = attributes.number(IFLA_MTU).value_or(0),
                   .kind = kind_of(link, software),
                   .up = (link.ifi_flags & IFF_UP) != 0 && carrier,
                   .link_address = hex_pairs(attributes.bytes(IFLA_ADDRESS)),
                   .link_type = link_type_of(link)});
    const auto master = attributes.number(IFLA_MASTER);
    if (master && software != "veth" && software != "tun" && software != "dummy") {
      with_uplink.push_back(*master);
    }
  }
  for (const unsigned index : with_uplink) {
    NetworkInterface* master = with_index(all, index);
    if (master != nullptr && master->kind == InterfaceKind::kBridge)
      master->kind = InterfaceKind::kNic;
  }
  return all;
}

void read_addresses(Netlink& netlink, Interfaces& all) {
  // Addresses that may soon go, and the 169.254 ones that IPv6-only hosts are given, come last.
  std::vector<std::pair<NetworkInterface*, InterfaceAddress>> last_resorts;
  for (const auto& row : netlink.dump(RTM_GETADDR, sizeof(ifaddrmsg))) {
    const auto [header, attributes] = NetlinkRow<ifaddrmsg>(row);
    NetworkInterface* interface = with_index(all, header.ifa_index);
    const bool v4 = header.ifa_family == AF_INET;
    // On a point-to-point link IFA_ADDRESS is the other end's.
    ConstBytes host = attributes.bytes(IFA_LOCAL);
    if (host.empty()) host = attributes.bytes(IFA_ADDRESS);
    if (interface == nullptr || (!v4 && header.ifa_family != AF_INET6) ||
        host.size() != (v4 ? sizeof(in_addr) : sizeof(in6_addr))) {
      continue;
    }
    // A tentative address cannot be bound, and a link-local one means nothing without its scope.
    if (!v4 && ((header.ifa_flags & IFA_F_TENTATIVE) != 0 || header.ifa_scope == RT_SCOPE_LINK)) {
      continue;
    }
    InterfaceAddress entry{{v4 ? wire::Address::Kind::kIpv4 : wire::Address::Kind::kIpv6},
                           header.ifa_prefixlen};
    entry.label = attributes.text(IFA_LABEL);
    std::memcpy(entry.address.host.data(), host.data(), host.size());
    if (v4 ? entry.address.host[0] == 169 && entry.address.host[1] == 254
           : (header.ifa_flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED)) != 0) {
      last_resorts.emplace_back(interface, entry);
    } else {
      interface->addresses.push_back(entry);  // the kernel lists IPv4 first
    }
  }
  for (const auto& [interface, entry] : last_resorts) interface->addresses.push_back(entry);
}

void note_default_route(NetworkInterface* interface, uint64_t cost) {
  if (interface == nullptr || interface->kind == InterfaceKind::kLoopback) return;
  interface->default_route = std::min(cost, interface->default_route.value_or(cost));
  if (interface->kind == InterfaceKind::kBridge) interface->kind = InterfaceKind::kNic;
}

void read_default_routes(Netlink& netlink, Interfaces& all) {
  for (const auto& row : netlink.dump(RTM_GETROUTE, sizeof(rtmsg))) {
    const auto [route, attributes] = NetlinkRow<rtmsg>(row);
    if ((route.rtm_family != AF_INET && route.rtm_family != AF_INET6) || route.rtm_dst_len != 0 ||
        route.rtm_table != RT_TABLE_MAIN || route.rtm_type != RTN_UNICAST) {
      continue;
    }
    const uint64_t cost = (route.rtm_family == AF_INET ? 0 : uint64_t{1} << 32) +
                          attributes.number(RTA_PRIORITY).value_or(0);
    note_default_route(with_index(all, attributes.number(RTA_OIF).value_or(0)), cost);
    for (ConstBytes hops = attributes.bytes(RTA_MULTIPATH); hops.size() >= sizeof(rtnexthop);) {
      const auto hop = load<rtnexthop>(hops.data());
      note_default_route(with_index(all, hop.rtnh_ifindex), cost);
      hops = hops.subspan(std::clamp<size_t>(hop.rtnh_len, sizeof hop, hops.size()));
    }
  }
}

bool ask_driver(int socket, const std::string& name, void* command) {
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = command;
  return ::ioctl(socket, SIOCETHTOOL, &request) == 0;
}

void read_device(int socket, NetworkInterface& interface) {
  ethtool_cmd link{.cmd = ETHTOOL_GSET};
  if (ask_driver(socket, interface.name, &link)) {
    const uint32_t megabits = ethtool_cmd_speed(&link);
    if (megabits != static_cast<uint32_t>(SPEED_UNKNOWN)) interface.speed = megabits * 1'000'000ULL;
  }

  ethtool_drvinfo driver{.cmd = ETHTOOL_GDRVINFO};
  if (!ask_driver(socket, interface.name, &driver)) return;
  NetworkDevice& device = interface.device;
  device.driver.assign(driver.driver, strnlen(driver.driver, sizeof driver.driver));
  device.firmware.assign(driver.fw_version, strnlen(driver.fw_version, sizeof driver.fw_version));
  driver.bus_info[sizeof driver.bus_info - 1] = '\0';
  device.pci = PciAddress::parse(driver.bus_info);
  if (!device.pci) return;
  const std::string folder = "/sys/bus/pci/devices/" + device.pci->text();
  device.vendor_id = read_line(folder + "/vendor");
  device.device_id = read_line(folder + "/device");
  device.revision = read_line(folder + "/revision");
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

std::string InterfaceAddress::subnet_text() const {
  return fmt::format("{}/{}", subnet().host_text(), prefix_length);
}

bool InterfaceAddress::in_subnet(const wire::Address& other) const {
  return address.kind == other.kind &&
         subnet().host == InterfaceAddress{other, prefix_length}.subnet().host;
}

bool InterfaceAddress::covers(const wire::Address& other) const {
  return address.kind == other.kind &&
         (address.host == other.host || (address.loopback() && other.loopback()));
}

Interfaces describe_interfaces() {
  Netlink netlink;
  Interfaces all = read_links(netlink);
  read_addresses(netlink, all);
  read_default_routes(netlink, all);
  for (NetworkInterface& interface : all) {
    // A container host has hundreds of interfaces without an address.
    if (interface.up && !interface.addresses.empty()) read_device(netlink.socket(), interface);
  }
  return all;
}

std::optional<wire::Address> route_source(const wire::Address& destination) {
  // Connecting a datagram socket only looks the route up. Any port will do.
  const wire::SocketAddress to = destination.with_port(1).to_sockaddr();
  const auto probe = Descriptor::open(
      [&] { return ::socket(destination.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  wire::SocketAddress from;
  socklen_t size = sizeof from;
  if (!probe || ::connect(probe.get(), &to.any, to.size()) != 0 ||
      ::getsockname(probe.get(), &from.any, &size) != 0) {
    return std::nullopt;
  }
  auto source = wire::Address::from_sockaddr(&from, size);
  if (source) source->port = 0;
  return source;
}

}  // namespace weft::net
