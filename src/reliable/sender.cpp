#include "reliable/sender.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace weft::reliable {
namespace {

// Acknowledgements are asked for as if the window were no larger, so that blocks are soon reused.
constexpr size_t kCacheFriendly = 960 * kKiB;

constexpr Duration kStall = 20us;
constexpr Duration kHealInterval = 10ms;
constexpr int kMostHealDoublings = 4;

}  // namespace

Sender::Sender(Commons& commons, Carrier& carrier, Receiver& receiver,
               const NegotiatedParameters& agreement, uint64_t first_sequence, Time now)
    : buffer_(commons.blocks, first_sequence),
      commons_(commons),
      carrier_(carrier),
      receiver_(receiver),
      connection_(agreement.connection),
      paths_(agreement, commons.lanes, now),
      acknowledged_(first_sequence),
      credit_(wire::from_credit(agreement.credit)),
      last_data_(now),
      quiet_since_(now),
      last_progress_(now),
      opening_credit_(agreement.credit) {}

size_t Sender::burst(const Route& route) const {
  const size_t wanted = std::min(route.congestion.burst(), (credit_ + on_wire_) / 3);
  return std::clamp<size_t>(wanted, datagram_size_, kMaxBatchBytes);
}

bool Sender::has_room(const Route& route) const {
  if (in_flight_ == 0) return true;
  const size_t size = burst(route);
  return in_flight_ + size <= credit_ + on_wire_ &&
         (route.in_flight == 0 || route.in_flight + size / 2 <= route.congestion.window());
}

size_t Sender::choose_route(Time now) const {
  if (now < stalled_until_) return kNoRoute;
  const auto routes = paths_.routes();
  const auto ready = [&](size_t route) {
    return now >= routes[route].congestion.release() && has_room(routes[route]);
  };
  if (!spreading_) {
    const size_t route = wire::route_of(paths_.best().id);
    return ready(route) ? route : kNoRoute;
  }
  size_t route = route_;
  for (size_t tried = 0; tried < routes.size(); ++tried) {
    route = route + 1 < routes.size() ? route + 1 : 0;
    if (paths_.usable(route) && ready(route)) return route;
  }
  return kNoRoute;
}

// When choose_route will succeed with no further acknowledgement.
Time Sender::paced_until() const {
  Time earliest = kNever;
  const auto routes = paths_.routes();
  for (size_t route = 0; route < routes.size(); ++route) {
    const bool allowed =
        spreading_ ? paths_.usable(route) : route == wire::route_of(paths_.best().id);
    if (allowed && has_room(routes[route])) {
      earliest = std::min(earliest, routes[route].congestion.release());
    }
  }
  return std::max(earliest, stalled_until_);
}

Path& Sender::choose_path(size_t route, Time now) {
  return spreading_ ? paths_.next_lane(route, now) : paths_.best();
}

void Sender::start_spreading() {
  paths_.widen();
  spreading_ = true;
}

bool Sender::fits_window() const {
  return buffer_.next_sequence() + kMaxBatchCount <= acknowledged_.floor() + wire::kSequenceWindow;
}

bool Sender::open(Time now, size_t least) {
  const size_t route = fits_window() && lost_.empty() ? choose_route(now) : kNoRoute;
  if (route == kNoRoute) return false;
  route_ = static_cast<uint8_t>(route);
  const auto size = static_cast<uint32_t>(burst(paths_.routes()[route]));
  const auto stride =
      static_cast<uint32_t>(std::max<size_t>(datagram_size_, least + SendBuffer::kOverhead));
  buffer_.open(stride, std::clamp<size_t>(size / stride, 1, kMaxBatchCount));
  return true;
}

bool Sender::unblocked(Time now) {
  if (!blocked_ || !(buffer_.is_open() || open(now, 0))) return false;
  blocked_ = false;
  return true;
}

void Sender::flush(Time now, bool more) {
  if (!buffer_.is_open()) return;
  lost_.make_room();  // what is sealed must end up in flight or there, even if memory runs out
  const Datagrams datagrams = buffer_.seal();
  if (datagrams.count == 0) return;
  if (in_flight_ == 0 && now - last_progress_ > 2 * CreditShare::kPeriod) {
    credit_ = std::min(credit_, wire::from_credit(opening_credit_));  // others have our share now
  }
  Path& path = choose_path(route_, now);
  Route& route = paths_.route_of(path);
  since_urgent_ = std::min(since_urgent_, in_flight_) + datagrams.size + kSendCost;
  const size_t allowed = std::min({route.congestion.window(), credit_ + on_wire_, kCacheFriendly});
  const bool urgent = 4 * since_urgent_ >= allowed && (more || 2 * since_urgent_ >= allowed);
  if (urgent) since_urgent_ = 0;
  try {
    if (more || datagrams.count > 1) {
      probe_mtu(route, path, now);
      if (route.congestion.take_chance_to_measure()) probe(path, now);
    }
    // What is too long for the path is left to resend, which cuts it in pieces.
    if (datagrams.stride > datagram_size_ || !send(path, datagrams, urgent, now))
      lost_.push_back(datagrams.run());
  } catch (...) {
    lost_.push_back(datagrams.run());
    throw;
  }
  if (now >= next_heal_) probe_down_paths(now);
  if (more) start_spreading();
}

void Sender::resend(Time now) {
  while (!lost_.empty()) {
    Run& run = lost_.front();
    run.begin += acknowledged_.present(run);
    if (run.begin == run.end) {
      lost_.pop_front();
      continue;
    }
    const size_t route = choose_route(now);
    if (route == kNoRoute) return;
    route_ = static_cast<uint8_t>(route);
    Path& path = choose_path(route, now);
    Datagrams datagrams = buffer_.find({run.begin, run.begin + acknowledged_.absent(run)});
    if (std::min<size_t>(datagrams.stride, datagrams.size) > datagram_size_) {
      datagrams = datagrams.slice(0, 1);
      send_in_pieces(path, datagrams, now);
      probe_mtu(paths_.route_of(path), path, now);
    } else {
      const size_t most = burst(paths_.routes()[route]) / datagrams.stride;
      datagrams = datagrams.slice(0, std::max<size_t>(most, 1));
      if (!send(path, datagrams, true, now)) return;
    }
    retransmitted_bytes_ += datagrams.size;
    commons_.statistics.retransmitted_bytes += datagrams.size;
    run.begin += datagrams.count;
  }
}

bool Sender::send(Path& path, const Datagrams& datagrams, bool urgent, Time now) {
  const size_t stride = std::min<size_t>(datagrams.stride, datagrams.size);
  wire::DataHeader header{.header = wire::make_header(connection_, wire::PacketType::kData, stride,
                                                      path.id, path.next_number),
                          .sequence = static_cast<uint32_t>(datagrams.sequence)};
  receiver_.ride(header, now);
  size_t offset = 0;
  for (; offset + stride < datagrams.size; offset += stride) {
    store(datagrams.data + offset, header);
    header.acked_path = wire::PathId::kNone;
    ++header.header.number;
    ++header.sequence;
  }
  header.header.length = static_cast<uint16_t>(datagrams.size - offset);
  if (urgent) header.header.type = wire::PacketType::kUrgentData;
  store(datagrams.data + offset, header);

  if (!carrier_.transmit(path.id, {datagrams.data, datagrams.size}, stride)) {
    stalled_until_ = now + kStall;
    return false;
  }
  receiver_.on_ridden();
  commons_.statistics.sent_bytes += datagrams.size;
  launch(path, {datagrams.sequence, now, paths_.take_numbers(path, datagrams.count),
                static_cast<uint32_t>(datagrams.size + kSendCost), datagrams.count,
                static_cast<uint16_t>(stride)});
  return true;
}

void Sender::send_in_pieces(Path& path, const Datagrams& datagram, Time now) {
  const ConstBytes frames =
      ConstBytes(datagram.data, datagram.size).subspan(sizeof(wire::DataHeader));
  std::array<std::byte, wire::kLeastDatagram> packet;
  uint32_t number = 0;
  size_t cost = 0;
  for (size_t offset = 0; offset < frames.size(); offset += wire::kFragmentBytes) {
    const size_t size = std::min(wire::kFragmentBytes, frames.size() - offset);
    const size_t length = sizeof(wire::FragmentHeader) + size;
    number = paths_.take_numbers(path, 1);
    const wire::FragmentHeader header{
        wire::make_header(connection_, wire::PacketType::kFragment, length, path.id, number),
        static_cast<uint32_t>(datagram.sequence),
        static_cast<uint16_t>(offset / wire::kFragmentBytes), static_cast<uint16_t>(frames.size())};
    std::memcpy(store(packet.data(), header), &frames[offset], size);
    carrier_.transmit(path.id, {packet.data(), length}, length);
    ++commons_.statistics.pieces;
    commons_.statistics.sent_bytes += length;
    cost += length + kSendCost;
  }
  launch(path,
         {datagram.sequence, now, number, static_cast<uint32_t>(cost), 1, wire::kLeastDatagram});
}

void Sender::launch(Path& path, const Flight& flight) {
  path.flights.push_back(flight);
  flying_ |= 1U << paths_.index_of(path);
  Route& route = paths_.route_of(path);
  route.in_flight += flight.cost;
  route.congestion.on_sent(flight.cost, flight.sent);
  in_flight_ += flight.cost;
  last_data_ = flight.sent;
  // A trickle of new data must not put off for ever the probes that look for a working path.
  if (silent_probes_ == 0) quiet_since_ = flight.sent;
  commons_.statistics.sent_datagrams += flight.count;
}

wire::PacketHeader Sender::next_probe(Path& path, wire::PacketType type, size_t length, Time now) {
  path.probe_number = paths_.take_numbers(path, 1);
  path.probed_at = now;
  ++commons_.statistics.probes;
  return wire::make_header(connection_, type, length, path.id, path.probe_number);
}

void Sender::probe(Path& path, Time now) {
  const auto header = next_probe(path, wire::PacketType::kProbe, sizeof(wire::PacketHeader), now);
  carrier_.transmit(path.id, bytes_of(header), sizeof header);
}

void Sender::send_path_probe(Path& path, wire::PathId answer_on, Time now) {
  const wire::PathProbe packet{next_probe(path, wire::PacketType::kPathProbe, sizeof packet, now),
                               answer_on};
  carrier_.transmit(path.id, bytes_of(packet), sizeof packet);
}

void Sender::ask(Time now, Duration wait) {
  asking_ = true;
  quiet_since_ = now;
  silence_wait_ = wait;
  probe(paths_.best(), now);
}

void Sender::probe_mtu(Route& route, Path& path, Time now) {
  const size_t size = route.mtu.due(now);
  if (size == 0) return;
  const uint32_t number = paths_.take_numbers(path, 1);
  std::array<std::byte, wire::kMaxDatagram> packet{};
  store(packet.data(),
        wire::make_header(connection_, wire::PacketType::kProbe, size, path.id, number));
  carrier_.transmit(path.id, {packet.data(), size}, size);
  route.mtu.on_probe_sent(path.id, number, now + 4 * answer_time() + 1ms);
  probe(path, now);  // its answer tells whether the padded one came
}

void Sender::probe_down_paths(Time now) {
  bool any = false;
  for (Path& path : paths_.all()) {
    if (!path.down) continue;
    probe(path, now);
    any = true;
  }
  next_heal_ = any ? now + std::max(kHealInterval * (1 << heal_rounds_), answer_time()) : kNever;
  if (heal_rounds_ < kMostHealDoublings) ++heal_rounds_;
}

void Sender::trim() {
  if (flying_ != 0 || silent_probes_ != 0 || !lost_.empty() || buffer_.is_open()) return;
  buffer_.trim();
  paths_.trim();
  acknowledged_.trim();
  lost_ = {};
  reorder_wait_ = 0s;
  on_wire_ = 0;
}

}  // namespace weft::reliable
