// A packet network on simulated time, and connections that run over it.
//
// Everything random comes from one seed, which a failure prints. WEFT_TEST_SEED replays it.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "reliable/connection.hpp"

namespace weft::test {

// One direction of a link, behind a tail-drop queue.
struct Cable {
  double gigabits = 10;
  Duration delay = 5us;
  size_t queue_limit = 2 * kMiB;
  size_t mark_above = SIZE_MAX;  // ECN
  size_t longest_datagram = wire::kMaxDatagram;
  double loss = 0;
  double duplication = 0;
  Duration jitter{};
  bool reorders = true;  // by its jitter. If not, a packet waits for those before it.
  bool cut = false;

  Time free_at{};
  Time last_arrival{};
  uint64_t carried_bytes = 0;
  uint64_t carried_packets = 0;
  uint64_t overflows = 0;
  size_t longest_queue = 0;
};

using Way = std::vector<Cable*>;

class Network {
 public:
  explicit Network(uint64_t seed) : random_(seed) {}

  Time now() const { return now_; }
  uint64_t random() { return random_(); }
  bool chance(double probability);

  Cable& cable(const Cable& like = {}) { return cables_.emplace_back(like); }
  void at(Time time, std::function<void()> event);

  // `arrive` is called for each copy that gets to the end, with whether it was marked.
  void carry(Way way, size_t size, std::function<void(bool)> arrive);

  void run_for(Duration duration);
  [[nodiscard]] bool run_until(const std::function<bool()>& condition, Duration limit = 60s);

 private:
  struct Packet {
    Way way;
    size_t size;
    std::function<void(bool)> arrive;
  };

  void forward(const std::shared_ptr<Packet>& packet, size_t hop, bool marked);
  bool step(Time limit);

  Time now_{1h};
  std::mt19937_64 random_;
  std::multimap<Time, std::function<void()>> events_;
  std::deque<Cable> cables_;
};

// A process. While it is away, what arrives waits in its socket buffer, and no timer fires.
struct Machine {
  explicit Machine(size_t buffer = 4 * kMiB, Duration timeout = 10s)
      : state{reliable::CreditShare(buffer / 16 * 9), timeout, 8}, buffer_limit(buffer) {}

  reliable::LinkState state;
  size_t buffer_limit;
  size_t buffered = 0;
  uint64_t overflows = 0;
  Time away_until{};
};

// One end of a connection. It numbers its frames, and checks that each arrives once and whole.
class End final : private reliable::PacketIo {
 public:
  using Router = std::function<Way(wire::PathId)>;

  End(Network& network, Machine& machine, const reliable::NegotiatedParameters& negotiated,
      Router router);

  // With a frame size of zero, frames are as long as there is room for.
  void send(uint64_t bytes, size_t frame_size = 0);

  // Whether all that was sent has arrived and is known to have.
  bool done() const;

  reliable::Connection connection;
  End* peer = nullptr;
  std::function<void()> on_frame;
  std::function<bool(ConstBytes)> drops;  // sees each batch, and may lose it whole
  size_t stalls = 0;                      // so many batches find no room in the socket

  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  uint64_t received_frames = 0;
  size_t longest_frame = 0;
  Time last_frame{};
  Duration longest_gap{};  // in what could have been delivered in order
  Time timed_out = kNever;

 private:
  bool transmit(wire::PathId path, ConstBytes datagrams, size_t stride) override;
  void deliver(ConstBytes frame) override;
  void arrive(const std::shared_ptr<std::vector<std::byte>>& packet, bool marked);
  void receive(ConstBytes packet, Time arrived, bool marked);
  void pump();
  void serve();
  void on_timer(Time due);

  Network& network_;
  Machine& machine_;
  Router router_;
  Time timer_ = kNever;
  uint64_t to_send_ = 0;
  size_t frame_size_ = 0;
  uint64_t sent_frames_ = 0;
  std::vector<bool> seen_;
  uint64_t in_order_ = 0;
};

// A sender that heeds only loss, and grows as CUBIC does (RFC 9438).
class CubicSender {
 public:
  CubicSender(Network& network, Way way, Duration way_back);

  uint64_t delivered_bytes = 0;
  bool stopped = false;

 private:
  void send();
  void on_timeout(uint64_t delivered_before);
  void on_acknowledged(uint64_t number);

  Network& network_;
  Way way_;
  Duration way_back_;
  double window_ = 10;  // packets
  double before_loss_ = 0;
  double friendly_ = 0;
  Time lost_at_{};
  uint64_t next_ = 0;
  uint64_t expected_ = 0;
  uint64_t recovery_ = 0;
};

// Leaves, each joined to every spine. A hash of the ends and the path chooses the spine.
class FatTree {
 public:
  FatTree(Network& network, size_t leaves, size_t hosts_per_leaf, size_t spines, const Cable& edge,
          const Cable& core);

  End::Router router(size_t from, size_t to) const;
  Cable& uplink(size_t leaf, size_t spine) const { return *up_[leaf * spines_ + spine]; }
  Cable& toward(size_t host) const { return *to_host_[host]; }

 private:
  size_t hosts_per_leaf_;
  size_t spines_;
  uint64_t salt_;
  Way from_host_, to_host_, up_, down_;
};

class Simulation : public testing::Test {
 protected:
  Simulation();

  struct Pair {
    End& left;
    End& right;
  };

  Machine& machine(size_t buffer = 4 * kMiB, Duration timeout = 10s) {
    return machines_.emplace_back(buffer, timeout);
  }
  Pair join(Machine& left, Machine& right, End::Router there, End::Router back, size_t routes = 1);
  Pair join(Machine& left, Machine& right, Cable& there, Cable& back);

  // Sends, waits until it is done, and returns the gigabits a second.
  double transfer(End& from, uint64_t bytes, size_t frame_size = 0);

  const uint64_t seed;
  Network network;
  size_t datagram_size = 1472;

 private:
  testing::ScopedTrace trace_;
  std::deque<Machine> machines_;
  std::deque<End> ends_;
};

inline double gigabits(uint64_t bytes, Duration time) {
  return 8.0 * static_cast<double>(bytes) / static_cast<double>(time.count());
}

// The share of the bytes sent that were sent again.
double retransmitted(const Machine& machine);

}  // namespace weft::test
