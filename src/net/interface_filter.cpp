#include "net/interface_filter.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/parse.hpp"

namespace weft::net {
namespace {

std::optional<InterfaceAddress> parse_ip_address(std::string text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  for (const auto kind : {wire::Address::Kind::kIpv4, wire::Address::Kind::kIpv6}) {
    wire::Address address{kind};
    if (inet_pton(address.family(), text.c_str(), address.host.data()) == 1)
      return InterfaceAddress{address, address.family() == AF_INET ? 32U : 128U};
  }
  return std::nullopt;
}

}  // namespace

InterfacePattern::InterfacePattern(std::string text) : text_(std::move(text)) {
  const size_t slash = text_.find('/');
  subnet_ = parse_ip_address(text_.substr(0, slash));
  if (slash == std::string::npos) return;
  const std::optional<size_t> length = parse_count(std::string_view(text_).substr(slash + 1));
  if (!subnet_ || !length || *length > subnet_->prefix_length) {
    throw Error(
        EINVAL,
        fmt::format("FI_WEFT_IFACE has '{}', which is no subnet such as 10.0.0.0/24", text_));
  }
  subnet_->prefix_length = static_cast<unsigned>(*length);
}

bool InterfacePattern::matches(const NetworkInterface& interface,
                               const InterfaceAddress& address) const {
  if (subnet_) return subnet_->in_subnet(address.address);
  const auto fits = [&](const std::string& name) {
    return !name.empty() && fnmatch(text_.c_str(), name.c_str(), 0) == 0;
  };
  return fits(interface.name) || fits(address.label);
}

InterfaceFilter::InterfaceFilter(std::span<const std::string> entries) {
  for (const std::string& entry : entries) {
    const bool negated = entry.starts_with('^');
    (negated || entries.front().starts_with('^') ? excluded : included)
        .emplace_back(means_any(entry) ? "*" : entry.substr(negated ? 1 : 0));
  }
  if (included.size() == 1 && included.front().text() == "*") included.clear();
}

bool InterfaceFilter::excludes(const NetworkInterface& interface,
                               const InterfaceAddress& address) const {
  return std::any_of(excluded.begin(), excluded.end(), [&](const InterfacePattern& pattern) {
    return pattern.matches(interface, address);
  });
}

}  // namespace weft::net
