#include "reliable/paths.hpp"

#include <algorithm>

namespace weft::reliable {
namespace {

// Slower by more than timing noise explains.
bool much_slower(Duration slow, Duration fast) {
  return slow > fast + std::max<Duration>(fast / 2, 50us);
}

}  // namespace

Paths::Paths(const NegotiatedParameters& negotiated, size_t lanes, Time now)
    : numbers_taken_(negotiated.first_sequence),
      lanes_(static_cast<uint8_t>(std::min(lanes, wire::kMaxPaths / negotiated.routes))) {
  routes_.reserve(negotiated.routes);
  paths_.reserve(negotiated.routes);
  for (size_t route = 0; route < negotiated.routes; ++route) {
    routes_.push_back(
        {Congestion(negotiated.round_trip, now), MtuSearch(negotiated.datagram_size)});
    paths_.emplace_back(wire::path_id(route, 0), numbers_taken_, negotiated.round_trip);
    paths_.back().down = route != 0;
  }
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
  for (int tried = 0; tried < 2; ++tried) {
    last_alternative_ = static_cast<uint8_t>((last_alternative_ + 1U) % paths_.size());
    if (&paths_[last_alternative_] != &other) break;
  }
  return paths_[last_alternative_];
}

void Paths::on_round_trip(Path& path, Duration sample, Time now) {
  path.round_trip.add(sample);
  if (paths_.size() == 1) return;
  Duration sum{};
  Duration::rep siblings = 0;
  for (size_t index = wire::route_of(path.id); index < paths_.size(); index += routes_.size()) {
    if (&paths_[index] == &path || !paths_[index].healthy()) continue;
    sum += paths_[index].round_trip.smoothed();
    ++siblings;
  }
  if (siblings != 0 && sample > sum / siblings * 5 / 4 + 10us) path.skip_until = now + 4 * sample;
  review_best(path);
}

void Paths::review_best(const Path& candidate) {
  if (!candidate.healthy()) return;
  if (!best().healthy() ||
      much_slower(best().round_trip.smoothed(), candidate.round_trip.smoothed())) {
    make_best(candidate);
  }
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
  for (Route& route : routes_) route.congestion->on_idle();
  for (Path& path : paths_) path.batches = {};
  const size_t first_lane = wire::route_of(best().id);
  if (!paths_[first_lane].healthy()) return;  // the path that works would be forgotten
  best_ = static_cast<uint8_t>(first_lane);
  paths_.erase(paths_.begin() + static_cast<ptrdiff_t>(routes_.size()), paths_.end());
  paths_.shrink_to_fit();
}

}  // namespace weft::reliable
