// Parses FI_WEFT_IFACE.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "net/network_interface.hpp"

namespace weft::net {

// An address, a subnet, or else a shell pattern for an interface's name or an address's label.
class InterfacePattern {
 public:
  // Throws Error for a malformed subnet.
  explicit InterfacePattern(std::string text);

  const std::string& text() const { return text_; }
  bool is_address() const { return subnet_.has_value(); }
  bool matches(const NetworkInterface& interface, const InterfaceAddress& address) const;

 private:
  std::string text_;
  std::optional<InterfaceAddress> subnet_;  // of full length for a single address
};

struct InterfaceFilter {
  // A leading ^ excludes. As in Open MPI and NCCL, a ^ on the first entry applies to every entry.
  explicit InterfaceFilter(std::span<const std::string> entries);

  bool excludes(const NetworkInterface& interface, const InterfaceAddress& address) const;

  std::vector<InterfacePattern> included;  // empty means all
  std::vector<InterfacePattern> excluded;
};

}  // namespace weft::net
