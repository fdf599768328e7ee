#include "link/udp/socket_selector.hpp"

#include <utility>

namespace weft::link::udp {
namespace {

// Opening and closing a socket costs about what it saves on this many packets.
constexpr uint8_t kStreak = 128;
constexpr Duration kLongestPause = 100ms;

// A shortcut has a source port of its own, which the network may drop while it carries the lane.
constexpr Duration kAfterSilence = 5s;

}  // namespace

int Outlet::send(wire::PathId path, ConstBytes datagrams, size_t stride, Time now,
                 bool unresponsive) {
  if (wire::route_of(path) >= destinations.size()) path = wire::PathId::kFirst;
  if (now - last_data_ > kLongestPause) drop_shortcut();
  if (unresponsive && shortcut_ != nullptr) [[unlikely]] {
    drop_shortcut();
    no_shortcut_until_ = now + kAfterSilence;
  }
  const wire::PacketType type = load<wire::PacketHeader>(datagrams.data()).type;
  if (type == wire::PacketType::kData) {
    last_data_ = now;
    if (std::exchange(streak_path_, path) != path) streak_ = 0;
    if (++streak_ == kStreak && now >= no_shortcut_until_) on_streak(path);
  } else if (shortcut_ != nullptr && type != wire::PacketType::kAck &&
             type != wire::PacketType::kUrgentData) {
    streak_ = 0;
    if (!shortcut_->watch()) drop_shortcut();
  }
  Socket& socket = unresponsive ? sockets_.for_unresponsive(path)
                   : shortcut_ != nullptr && path == shortcut_path_ ? shortcut_->socket
                                                                    : sockets_.for_path(path);
  return socket.send(destinations[wire::route_of(path)], datagrams, stride);
}

void Outlet::on_streak(wire::PathId path) {
  if (path != shortcut_path_) drop_shortcut();
  if (shortcut_ == nullptr) {
    shortcut_ = sockets_.open_shortcut(wire::route_of(path), destinations[wire::route_of(path)]);
    shortcut_path_ = path;
  }
  if (shortcut_ != nullptr) shortcut_->unwatch();
  streak_ = 0;
}

void Outlet::drop_shortcut() {
  if (shortcut_ != nullptr) sockets_.release_shortcut(*std::exchange(shortcut_, nullptr));
  streak_ = 0;
}

}  // namespace weft::link::udp
