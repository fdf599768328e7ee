#include "provider/workers/closed_ports.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

namespace weft::provider {
namespace {

std::mutex closed_ports_mutex;
std::array<wire::Address, 4> closed_ports;  // the latest first; a rank has one or two endpoints

}  // namespace

void keep_closed_port(const wire::Address& address) noexcept {
  const std::lock_guard lock(closed_ports_mutex);
  std::shift_right(closed_ports.begin(), closed_ports.end(), 1);
  closed_ports.front() = address;
}

std::optional<wire::Address> take_closed_port(const wire::Address& host) {
  const std::lock_guard lock(closed_ports_mutex);
  for (wire::Address& address : closed_ports) {
    if (address.with_port(0) == host) return std::exchange(address, {});
  }
  return std::nullopt;
}

}  // namespace weft::provider
