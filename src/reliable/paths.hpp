// The network paths to one peer, and the choice among them.
//
// A route is a pair of interfaces, with a congestion window and an MTU. A path is one source port
// (a lane) on a route: the network keeps its packets in order, so it numbers them, and has a round
// trip and a health of its own. A connection has only lane 0 of each route until it needs more.
//
//   healthy  carries data
//   skipped  was slower than the route's other paths, and is passed over for a few round trips
//   suspect  has strikes: it is late although later packets on other paths have been answered
//   down     carries only probes, until one is answered
//   unproven the same, since it is new: a firewall or NAT may not let its source port through
//
// The link may add a stream, which is a path over TCP. It is the best path only while no other
// works, and otherwise carries long batches if the link has found it faster.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/ring_queue.hpp"
#include "base/time.hpp"
#include "reliable/congestion/selection.hpp"
#include "reliable/link_state.hpp"
#include "reliable/mtu_search.hpp"
#include "reliable/round_trip.hpp"
#include "reliable/sequence_set.hpp"
#include "wire/packet.hpp"

namespace weft::reliable {

// Datagrams that left together, with consecutive sequences and numbers, and are still in flight.
struct SentBatch {
  uint64_t sequence;
  Time sent;
  uint32_t number;
  uint32_t cost;  // what they take of the window and the credit; zero once all have arrived
  uint16_t count;
  uint16_t stride;

  Run run() const { return {sequence, sequence + count}; }
};

struct Path {
  Path(wire::PathId path_id, uint32_t first_number, Duration guess)
      : round_trip(guess), next_number(first_number), first_unacked(first_number), id(path_id) {}

  bool healthy() const { return proven && !down && strikes == 0; }

  // Whether the peer has seen the packet with this number, or a later one.
  bool acked_past(uint32_t number) const {
    return static_cast<int32_t>(first_unacked - number) > 0;
  }

  RingQueue<SentBatch> batches;  // in the order of their numbers
  RoundTrip round_trip;          // in the network alone
  Time probed_at{};
  Time struck_at{};
  Time skip_until{};
  uint32_t next_number;
  uint32_t first_unacked;  // one past the highest number in a PathAck
  uint32_t probe_number = 0;
  wire::PathId id;
  uint8_t strikes = 0;
  bool down = false;
  bool proven = false;
};

struct Route {
  Congestion congestion;
  MtuSearch mtu;
  size_t in_flight = 0;
  uint8_t last_lane = 0;
  bool refused = false;  // ICMP has said so since the peer was last heard
};

class Paths {
 public:
  static constexpr size_t kStreamRoute = wire::route_of(wire::PathId::kStream);
  static constexpr size_t kStreamIndex = wire::kMaxPaths - 1;

  Paths(const NegotiatedParameters& negotiated, size_t lanes, Time now);

  // Without the stream.
  std::span<Path> all() { return paths_; }
  std::span<const Path> all() const { return paths_; }
  std::span<Route> routes() { return routes_; }
  std::span<const Route> routes() const { return routes_; }

  Route& route(size_t index) { return const_cast<Route&>(std::as_const(*this).route(index)); }
  const Route& route(size_t index) const {
    const Stream* stream = index == kStreamRoute ? stream_.get() : nullptr;
    return stream != nullptr ? stream->route : routes_[index];
  }
  Route& route_of(const Path& path) { return route(wire::route_of(path.id)); }

  Path& at(size_t index) { return const_cast<Path&>(std::as_const(*this).at(index)); }
  const Path& at(size_t index) const {
    const Stream* stream = index == kStreamIndex ? stream_.get() : nullptr;
    return stream != nullptr ? stream->path : paths_[index];
  }
  size_t index_of(const Path& path) const {
    return &path == stream() ? kStreamIndex : static_cast<size_t>(&path - paths_.data());
  }

  // Null if there is no such path.
  Path* find(wire::PathId id) {
    if (id == wire::PathId::kStream) return stream();
    const size_t index = wire::lane_of(id) * routes_.size() + wire::route_of(id);
    return wire::route_of(id) < routes_.size() && index < paths_.size() ? &paths_[index] : nullptr;
  }

  // Whether the path exists, or would after add_lanes.
  bool may_have(wire::PathId id) const {
    if (id == wire::PathId::kStream) return stream_open();
    return wire::route_of(id) < routes_.size() && wire::lane_of(id) < lanes_;
  }

  // The path for traffic that is not sprayed over all paths.
  Path& best() { return at(best_); }
  const Path& best() const { return at(best_); }

  // Null if there has been none lately. It outlives its TCP connection, and is then down.
  Path* stream() const { return stream_ ? &stream_->path : nullptr; }
  bool stream_open() const { return stream_ && stream_->open; }
  Path& set_stream_open(bool open);
  bool on_stream() const { return best_ == kStreamIndex; }
  void prefer_stream(bool preferred) { prefers_stream_ = preferred; }
  bool stream_carries_bulk() const {
    return stream_ && (on_stream() || (prefers_stream_ && stream_->path.healthy()));
  }

  // Whether data may be sent on the route. The best path's route is always usable.
  bool usable(size_t route) const;

  // The longest datagram that every usable route carries.
  size_t datagram_size() const;

  // The route's lanes in turn, passing over those that are unhealthy or skipped.
  Path& next_lane(size_t route, Time now);

  // Every path but `other` in turn, which alternates between the routes. Returns `other` if that is
  // the only path.
  Path& next_alternative(const Path& other);

  uint32_t take_numbers(Path& path, size_t count) {
    numbers_taken_ += static_cast<uint32_t>(count);
    path.next_number += static_cast<uint32_t>(count);
    return path.next_number - static_cast<uint32_t>(count);
  }

  void on_round_trip(Path& path, Duration sample, Time now);

  // Chooses the best path anew if it is not healthy, or if `candidate` is much faster.
  void review_best(const Path& candidate);

  void make_best(const Path& path);

  // Adds the other lanes, which moves every path in memory.
  void add_lanes();

  // For these two, nothing may be in flight.
  void remove_lanes();
  void trim();

 private:
  struct Stream {
    Route route;
    Path path;
    bool open = false;
  };

  std::vector<Path> paths_;  // lane 0 of every route, then lane 1, and so on
  std::vector<Route> routes_;
  std::unique_ptr<Stream> stream_;
  uint32_t numbers_taken_;  // a new path starts here, past any number that its id has had
  uint8_t lanes_;
  uint8_t best_ = 0;
  uint8_t last_alternative_ = 0;
  bool prefers_stream_ = false;
};

}  // namespace weft::reliable
