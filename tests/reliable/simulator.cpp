#include "reliable/simulator.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <utility>

namespace weft::test {
namespace {

constexpr size_t kHeadersOnCable = 42;  // Ethernet, IPv4 and UDP
constexpr size_t kBufferOverhead = 700;
constexpr size_t kLeastFrame = 8;
constexpr size_t kCubicPacket = 1472;

uint64_t chosen_seed() {
  const char* text = std::getenv("WEFT_TEST_SEED");
  return text != nullptr ? std::strtoull(text, nullptr, 0) : 1;
}

// A frame opens with its number and its size, and ends with the same mixed up.
uint32_t last_word(uint32_t number, size_t size) {
  return number * 2654435761U + static_cast<uint32_t>(size);
}

}  // namespace

bool Network::chance(double probability) {
  return probability > 0 && static_cast<double>(random() >> 11) * 0x1p-53 < probability;
}

void Network::at(Time time, std::function<void()> event) {
  events_.emplace(std::max(time, now_), std::move(event));
}

void Network::carry(Way way, size_t size, std::function<void(bool)> arrive) {
  forward(std::make_shared<Packet>(Packet{std::move(way), size, std::move(arrive)}), 0, false);
}

void Network::forward(const std::shared_ptr<Packet>& packet, size_t hop, bool marked) {
  if (hop == packet->way.size()) return packet->arrive(marked);
  Cable& cable = *packet->way[hop];
  if (cable.cut || packet->size > cable.longest_datagram) return;
  const size_t size = packet->size + kHeadersOnCable;
  cable.free_at = std::max(cable.free_at, now_);
  const auto queue =
      static_cast<size_t>(static_cast<double>((cable.free_at - now_).count()) * cable.gigabits / 8);
  if (queue + size > cable.queue_limit) {
    ++cable.overflows;
    return;
  }
  cable.longest_queue = std::max(cable.longest_queue, queue);
  cable.free_at += Duration(std::llround(8.0 * static_cast<double>(size) / cable.gigabits));
  cable.carried_bytes += size;
  ++cable.carried_packets;
  marked = marked || queue > cable.mark_above;
  for (int copies = chance(cable.duplication) ? 2 : 1; copies > 0; --copies) {
    if (chance(cable.loss)) continue;
    const Duration jitter(random() % (cable.jitter.count() + 1));
    cable.last_arrival = std::max(cable.free_at + cable.delay + jitter,
                                  cable.reorders ? Time{} : cable.last_arrival);
    at(cable.last_arrival, [this, packet, hop, marked] { forward(packet, hop + 1, marked); });
  }
}

bool Network::step(Time limit) {
  if (events_.empty() || events_.begin()->first > limit) return false;
  const auto event = events_.extract(events_.begin());
  now_ = event.key();
  event.mapped()();
  return true;
}

void Network::run_for(Duration duration) {
  const Time end = now_ + duration;
  while (step(end)) {
  }
  now_ = end;
}

bool Network::run_until(const std::function<bool()>& condition, Duration limit) {
  const Time end = now_ + limit;
  while (!condition()) {
    if (!step(end)) return false;
  }
  return true;
}

End::End(Network& network, Machine& machine, const reliable::NegotiatedParameters& negotiated,
         Router router)
    : connection(machine.state, *this, negotiated, network.now()),
      network_(network),
      machine_(machine),
      router_(std::move(router)) {
  serve();
}

void End::send(uint64_t bytes, size_t frame_size) {
  to_send_ += bytes;
  frame_size_ = frame_size;
  pump();
  network_.at(network_.now(), [this] { serve(); });
}

bool End::done() const {
  return to_send_ == 0 && connection.drained() && peer->received_bytes == sent_bytes;
}

void End::pump() {
  while (to_send_ != 0) {
    const size_t most = frame_size_ != 0 ? frame_size_ : std::max<size_t>(to_send_, kLeastFrame);
    const size_t least = frame_size_ != 0 ? most : std::min<size_t>(most, 64);
    Bytes room = connection.reserve(least, most);
    if (room.empty()) {
      connection.flush(network_.now(), true);
      if (!connection.open_batch(network_.now(), least)) return connection.block();
      room = connection.reserve(least, most);
      ASSERT_GE(room.size(), least);
    }
    const auto number = static_cast<uint32_t>(sent_frames_++);
    store(room.data(), number);
    store(room.last(4).data(), last_word(number, room.size()));
    connection.commit(room.size());
    sent_bytes += room.size();
    longest_frame = std::max(longest_frame, room.size());
    to_send_ -= std::min<uint64_t>(to_send_, room.size());
  }
}

void End::serve() {
  if (timed_out != kNever) return;
  if (connection.unblocked(network_.now())) pump();
  connection.advance(network_.now());
  // Real timers are a little late, which also keeps a wrong deadline from stopping the clock.
  const Time due = std::max(connection.deadline(), network_.now() + 1us);
  if (due >= timer_) return;
  timer_ = due;
  network_.at(due, [this, due] { on_timer(due); });
}

void End::on_timer(Time due) {
  if (due != timer_) return;
  if (network_.now() < machine_.away_until + 1ns) {
    return network_.at(machine_.away_until + 1ns, [this, due] { on_timer(due); });
  }
  timer_ = kNever;
  if (!connection.on_timer(due, network_.now())) timed_out = network_.now();
  serve();
}

bool End::transmit(wire::PathId path, ConstBytes datagrams, size_t stride) {
  EXPECT_LE(datagrams.size(),
            std::min(reliable::kMaxBatchBytes, reliable::kMaxBatchCount * stride));
  if (stalls != 0) {
    --stalls;
    return false;
  }
  if (drops && drops(datagrams)) return true;
  const Way way = router_(path);
  for (size_t offset = 0; offset < datagrams.size(); offset += stride) {
    const ConstBytes bytes = datagrams.subspan(offset, std::min(stride, datagrams.size() - offset));
    auto packet = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    network_.carry(way, bytes.size(),
                   [this, packet](bool marked) { peer->arrive(packet, marked); });
  }
  return true;
}

void End::arrive(const std::shared_ptr<std::vector<std::byte>>& packet, bool marked) {
  const Time arrived = network_.now();
  if (arrived > machine_.away_until) return receive(*packet, arrived, marked);
  const size_t charge = packet->size() + kBufferOverhead;
  if (machine_.buffered + charge > machine_.buffer_limit) {
    ++machine_.overflows;
    return;
  }
  machine_.buffered += charge;
  network_.at(machine_.away_until, [this, packet, arrived, marked, charge] {
    machine_.buffered -= charge;
    receive(*packet, std::max(arrived, network_.now() - 1s), marked);  // as the sockets report it
  });
}

void End::receive(ConstBytes packet, Time arrived, bool marked) {
  if (timed_out != kNever) return;
  const auto header = wire::decode_header(packet);
  if (!header || header->length != packet.size()) FAIL() << "a malformed header";
  const auto route = static_cast<uint8_t>(wire::route_of(header->path));
  ASSERT_TRUE(connection.receive(*header, packet, {network_.now(), arrived, route, marked}));
  serve();
}

void End::deliver(ConstBytes frame) {
  ASSERT_GE(frame.size(), kLeastFrame);
  const auto number = load<uint32_t>(frame.data());
  ASSERT_EQ(load<uint32_t>(frame.last(4).data()), last_word(number, frame.size()));
  if (number + 1 >= seen_.size()) seen_.resize(2 * number + 2);
  ASSERT_FALSE(seen_[number]) << "frame " << number << " came twice";
  seen_[number] = true;
  ++received_frames;
  received_bytes += frame.size();
  if (number == in_order_) {
    if (in_order_ != 0) longest_gap = std::max(longest_gap, network_.now() - last_frame);
    last_frame = network_.now();
    while (seen_[in_order_]) ++in_order_;
  }
  if (on_frame) on_frame();
}

CubicSender::CubicSender(Network& network, Way way, Duration way_back)
    : network_(network), way_(std::move(way)), way_back_(way_back) {
  on_timeout(0);
}

void CubicSender::on_timeout(uint64_t delivered_before) {
  if (delivered_bytes == delivered_before) {
    expected_ = next_;
    send();
  }
  network_.at(network_.now() + 200ms, [this, before = delivered_bytes] { on_timeout(before); });
}

void CubicSender::send() {
  while (!stopped && static_cast<double>(next_ - expected_) < window_) {
    network_.carry(way_, kCubicPacket, [this, number = next_++](bool /*marked*/) {
      // Without the jitter, its packets would always find the queue in the same phase.
      const Time back = network_.now() + way_back_ + Duration(network_.random() % 10'000);
      network_.at(back, [this, number] { on_acknowledged(number); });
    });
  }
}

void CubicSender::on_acknowledged(uint64_t number) {
  delivered_bytes += kCubicPacket;
  if (number > expected_ && number >= recovery_) {
    before_loss_ = window_;
    friendly_ = window_ = std::max(0.7 * window_, 4.0);
    lost_at_ = network_.now();
    recovery_ = next_;
  } else if (before_loss_ == 0) {
    window_ += 1;
  } else {
    const double seconds = std::chrono::duration<double>(network_.now() - lost_at_).count();
    friendly_ += 0.53 / window_;
    window_ = std::max(friendly_,
                       before_loss_ + 0.4 * std::pow(seconds - std::cbrt(0.75 * before_loss_), 3));
  }
  expected_ = std::max(expected_, number + 1);
  send();
}

FatTree::FatTree(Network& network, size_t leaves, size_t hosts_per_leaf, size_t spines,
                 const Cable& edge, const Cable& core)
    : hosts_per_leaf_(hosts_per_leaf), spines_(spines), salt_(network.random()) {
  for (size_t host = 0; host < leaves * hosts_per_leaf; ++host) {
    from_host_.push_back(&network.cable(edge));
    to_host_.push_back(&network.cable(edge));
  }
  for (size_t link = 0; link < leaves * spines; ++link) {
    up_.push_back(&network.cable(core));
    down_.push_back(&network.cable(core));
  }
}

End::Router FatTree::router(size_t from, size_t to) const {
  return [tree = *this, from, to](wire::PathId path) -> Way {
    const size_t from_leaf = from / tree.hosts_per_leaf_;
    const size_t to_leaf = to / tree.hosts_per_leaf_;
    if (from_leaf == to_leaf) return {tree.from_host_[from], tree.to_host_[to]};
    uint64_t hash = tree.salt_ + (from << 32 | to << 8 | static_cast<size_t>(path));
    for (int round = 0; round < 3; ++round) hash = (hash ^ hash >> 31) * 0xd6e8feb86659fd93;
    const size_t spine = (hash >> 32) % tree.spines_;
    return {tree.from_host_[from], &tree.uplink(from_leaf, spine),
            tree.down_[to_leaf * tree.spines_ + spine], tree.to_host_[to]};
  };
}

Simulation::Simulation()
    : seed(chosen_seed()),
      network(seed),
      trace_(__FILE__, __LINE__, "WEFT_TEST_SEED=" + std::to_string(seed)) {}

Simulation::Pair Simulation::join(Machine& left, Machine& right, End::Router there,
                                  End::Router back, size_t routes) {
  // Sequences and packet numbers wrap around within the first few hundred datagrams.
  reliable::NegotiatedParameters negotiated{
      .connection = network.random(),
      .first_sequence = ~static_cast<uint32_t>(network.random() % 300),
      .routes = routes,
      .datagram_size = datagram_size,
      .credit = right.state.credit.initial(),
      .round_trip = 100us};
  End& first = ends_.emplace_back(network, left, negotiated, std::move(there));
  negotiated.credit = left.state.credit.initial();
  End& second = ends_.emplace_back(network, right, negotiated, std::move(back));
  first.peer = &second;
  second.peer = &first;
  return {first, second};
}

Simulation::Pair Simulation::join(Machine& left, Machine& right, Cable& there, Cable& back) {
  return join(
      left, right, [&there](wire::PathId) { return Way{&there}; },
      [&back](wire::PathId) { return Way{&back}; });
}

double Simulation::transfer(End& from, uint64_t bytes, size_t frame_size) {
  const Time start = network.now();
  from.send(bytes, frame_size);
  EXPECT_TRUE(network.run_until([&] { return from.done(); }));
  return gigabits(bytes, network.now() - start);
}

double retransmitted(const Machine& machine) {
  const reliable::Statistics& counts = machine.state.statistics;
  return static_cast<double>(counts.retransmitted_bytes) / static_cast<double>(counts.sent_bytes);
}

}  // namespace weft::test
