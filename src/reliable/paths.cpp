#include "reliable/paths.hpp"

#include <algorithm>

namespace weft::reliable {
namespace {

// More than a short path needs would only push the buffers out of the cache.
constexpr size_t kShortStreamWindow = kMiB;
constexpr size_t kLongStreamWindow = 4 * kMiB;

// Slower by more than timing noise explains.
bool much_slower(Duration slow, Duration fast) {
  return slow > fast + std::max<Duration>(fast / 2, 50us);
}

}  // namespace

Paths::Paths(const NegotiatedParameters& negotiated, size_t lanes, Time now)
    : numbers_taken_(negotiated.first_sequence),
      lanes_(static_cast<uint8_t>(std::min(lanes, kStreamIndex / negotiated.routes))) {
  routes_.reserve(negotiated.routes);
  paths_.reserve(negotiated.routes);
  for (size_t route = 0; route < negotiated.routes; ++route) {
    Congestion congestion(negotiated.round_trip, now);
    routes_.push_back({std::move(congestion), MtuSearch(negotiated.datagram_size)});
    paths_.emplace_back(wire::path_id(route, 0), numbers_taken_, negotiated.round_trip);
    paths_.back().down = route != 0;
  }
  paths_[0].proven = true;  // by the handshake
}

Path& Paths::set_stream_open(bool open) {
  if (!stream_) {
    const Duration round_trip = best().round_trip.smoothed();
    const size_t window = round_trip < kLongRoundTrip ? kShortStreamWindow : kLongStreamWindow;
    stream_ =
        std::make_unique<Stream>(Stream{{Congestion(window), MtuSearch(wire::kMaxDatagram)},
                                        Path(wire::PathId::kStream, numbers_taken_, round_trip)});
  }
  stream_->open = stream_->path.proven = open;
  stream_->path.down = !open;
  stream_->path.strikes = 0;
  return stream_->path;
}

bool Paths::usable(size_t route) const {
  if (route == wire::route_of(best().id)) return true;
  for (size_t index = route; index < paths_.size(); index += routes_.size()) {
    if (paths_[index].healthy()) return true;
  }
  return false;
}

size_t Paths::datagram_size() const {
  size_t size = wire::kMaxDatagram;
  for (size_t route = 0; route < routes_.size(); ++route) {
    if (usable(route)) size = std::min(size, routes_[route].mtu.size());
  }
  return size;
}

Path& Paths::next_lane(size_t route, Time now) {
  const size_t lanes = paths_.size() / routes_.size();
  uint8_t& lane = routes_[route].last_lane;
  Path* fallback = route == wire::route_of(best().id) ? &best() : nullptr;
  for (size_t tried = 0; tried < lanes; ++tried) {
    lane = static_cast<uint8_t>(lane + 1U < lanes ? lane + 1 : 0);
    Path& path = paths_[lane * routes_.size() + route];
    if (!path.healthy()) continue;
    if (now >= path.skip_until) return path;
    if (fallback == nullptr) fallback = &path;
  }
  return fallback != nullptr ? *fallback : best();
}

Path& Paths::next_alternative(const Path& other) {
  const size_t count = paths_.size() + (stream_open() ? 1 : 0);
  const auto next = [&]() -> Path& {
    last_alternative_ = static_cast<uint8_t>((last_alternative_ + 1U) % count);
    return last_alternative_ == paths_.size() && stream_ ? stream_->path
                                                         : paths_[last_alternative_];
  };
  Path& path = next();
  return &path != &other ? path : next();
}

void Paths::on_round_trip(Path& path, Duration sample, Time now) {
  path.round_trip.add(sample);
  if (paths_.size() == 1 || &path == stream()) return;
  Duration sum{};
  Duration::rep siblings = 0;
  for (size_t index = wire::route_of(path.id); index < paths_.size(); index += routes_.size()) {
    if (&paths_[index] == &path || !paths_[index].healthy()) continue;
    sum += paths_[index].round_trip.smoothed();
    ++siblings;
  }
  const Duration usual = siblings != 0 ? sum / siblings : sample;
  // A lane rests until its own queue has drained. One that is far slower has a longer way.
  if (sample > usual * 5 / 4 + 10us)
    path.skip_until = now + (sample - usual) * (sample > 2 * usual + 500us ? 6 : 1);
  review_best(path);
}

void Paths::review_best(const Path& candidate) {
  if (!candidate.healthy()) return;
  const bool better = &candidate == stream() ? best().down
                                             : on_stream() || !best().healthy() ||
                                                   much_slower(best().round_trip.smoothed(),
                                                               candidate.round_trip.smoothed());
  if (better) make_best(candidate);
}

void Paths::make_best(const Path& path) {
  best_ = static_cast<uint8_t>(index_of(path));
  if (!on_stream()) return;
  for (Path& other : paths_) other.proven = false;  // so that probes find out when one works again
}

void Paths::add_lanes() {
  const size_t count = lanes_ * routes_.size();
  if (paths_.size() == count) return;
  paths_.reserve(count);
  for (size_t index = paths_.size(); index < count; ++index) {
    const size_t route = index % routes_.size();
    paths_.emplace_back(wire::path_id(route, index / routes_.size()), numbers_taken_,
                        paths_[route].round_trip.smoothed());
    paths_.back().down = paths_[route].down;
  }
}

void Paths::trim() {
  for (Route& route : routes_) route.congestion.on_idle();
  for (Path& path : paths_) path.batches = {};
  if (!on_stream() && !stream_open()) stream_.reset();
}

void Paths::remove_lanes() {
  if (!on_stream()) {
    const size_t first_lane = wire::route_of(best().id);
    if (!paths_[first_lane].healthy()) return;  // the path that works would be forgotten
    best_ = static_cast<uint8_t>(first_lane);
  }
  paths_.erase(paths_.begin() + static_cast<ptrdiff_t>(routes_.size()), paths_.end());
  paths_.shrink_to_fit();
}

}  // namespace weft::reliable
