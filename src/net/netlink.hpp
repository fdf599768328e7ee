// Just enough of rtnetlink to read the kernel's tables of links, addresses and routes. Unlike
// /sys/class/net, they are always those of the caller's network namespace.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace weft::net {

// A run of netlink attributes. One that is absent or cut short reads as empty.
class NetlinkAttributes {
 public:
  explicit NetlinkAttributes(ConstBytes bytes) : bytes_(bytes) {}

  ConstBytes bytes(unsigned type) const;
  std::optional<uint32_t> number(unsigned type) const;
  std::string text(unsigned type) const;

 private:
  ConstBytes bytes_;
};

// One row of a table: a fixed header, such as ifinfomsg, and then attributes.
template <class Header>
struct NetlinkRow {
  explicit NetlinkRow(ConstBytes bytes)
      : header(load<Header>(bytes.data())), attributes(bytes.subspan(sizeof(Header))) {}

  Header header;
  NetlinkAttributes attributes;
};

// Everything here throws Error.
class Netlink {
 public:
  using Rows = std::vector<std::vector<std::byte>>;

  Netlink();

  // The rows that `request`, such as RTM_GETLINK, lists. Each has at least `header_size` bytes.
  Rows dump(uint16_t request, size_t header_size);

  int socket() const { return socket_.get(); }

 private:
  bool try_dump(uint16_t request, size_t header_size, Rows& rows);

  Descriptor socket_;
};

}  // namespace weft::net
