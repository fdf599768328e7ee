// The host's network interfaces as plain data. Nothing here sends a packet.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/pci_address.hpp"
#include "wire/address.hpp"

namespace weft::net {

struct InterfaceAddress {
  wire::Address address;  // with no port or queue pair
  unsigned prefix_length = 0;
  int gid_index = 0;  // of a verbs address
  std::string label;  // such as "eth0:1"

  wire::Address subnet() const;

  std::string subnet_text() const;  // such as "10.0.0.0/24"
  bool in_subnet(const wire::Address& other) const;

  // Whether `other` is this same IP address. 127.0.0.1 stands for all of 127.0.0.0/8.
  bool covers(const wire::Address& other) const;
};

// The hardware behind an interface. Whatever is unknown is empty.
struct NetworkDevice {
  std::string driver;
  std::string firmware;
  std::string vendor_id;  // such as "0x1d0f"
  std::string device_id;
  std::string revision;
  std::optional<PciAddress> pci;
};

// A port of an RDMA device, whose addresses are its GIDs.
struct RdmaPort {
  std::string device;
  uint8_t number = 0;
  std::string kind;  // "efa", "ib" or "roce"
  size_t datagram_size = 0;
  size_t send_depth = 0;
  size_t receive_depth = 0;
};

// In order of preference.
enum class InterfaceKind : uint8_t {
  kNic,     // anything that may lead to another host: also a veth, VLAN, bond or bridged NIC
  kTunnel,  // neither Ethernet nor InfiniBand: a VPN, mostly
  kBridge,  // joins only this host's containers or virtual machines
  kLoopback,
};

struct NetworkInterface {
  std::string name;
  unsigned index = 0;
  size_t mtu = 0;
  InterfaceKind kind = InterfaceKind::kNic;
  bool up = false;                          // enabled, and has a carrier
  std::vector<InterfaceAddress> addresses;  // best first, so IPv4; no IPv6 link-local ones
  std::optional<uint64_t> default_route;    // the cost of its default route: lower is preferred
  std::string link_address;                 // such as "02:42:ac:11:00:02"
  std::string link_type;                    // such as "Ethernet"
  uint64_t speed = 0;                       // bits per second; 0 if unknown
  NetworkDevice device;
  std::optional<RdmaPort> rdma;
};

using Interfaces = std::vector<NetworkInterface>;

// Every interface of the calling thread's network namespace. Only those that are up and have an
// address have their speed and device filled in. Throws Error.
Interfaces describe_interfaces();

// The host that the kernel would send from to reach `destination`. Empty if there is no route.
std::optional<wire::Address> route_source(const wire::Address& destination);

}  // namespace weft::net
