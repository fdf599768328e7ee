#include "link/udp/udp_link.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "link/udp/channel.hpp"

namespace weft::link::udp {
namespace {

constexpr LinkTraits kTraits{"udp", false, false, 64 * kKiB};

// What one call reads from one socket. Each datagram counts as at least kLeastCharge.
constexpr size_t kReadBudget = 256 * kKiB;
constexpr size_t kLeastCharge = 4 * kKiB;
constexpr size_t kWholeBuffer = 64 * kMiB;

// What arrives this soon after a socket was seen empty needs no timestamp.
constexpr Duration kFresh = 20us;

// A poll is skipped for each kIdlePerSkip since the last traffic, and all of them after kIdle.
constexpr Duration kIdlePerSkip = 50us;
constexpr Duration kIdle = 2ms;

// Changing the epoll set costs about as much as this many polls.
constexpr size_t kPollsBeforeUnwatching = 64;

constexpr Duration kKeepBlocks = 200ms;
constexpr size_t kIdleBlocks = 2;
constexpr size_t kMostIcmpErrors = 64;

class Caller final : public packet::UnknownSender {
 public:
  Caller(Socket& socket, const wire::SocketAddress& address) : socket_(socket), address_(address) {
    source = wire::Address::from_sockaddr(&address, address.size()).value_or(wire::Address{});
  }
  void reply(ConstBytes packet) override { socket_.send(address_, packet, packet.size()); }

 private:
  Socket& socket_;
  const wire::SocketAddress& address_;
};

}  // namespace

UdpLink::UdpLink(Host& host, const LinkOptions& options)
    : Link(kTraits),
      station_(*this, host, options),
      hot_(&station_.sockets.listener(0)),
      buffer_(std::make_unique_for_overwrite<std::array<std::byte, 64 * kKiB>>()) {}

UdpLink::~UdpLink() {
  if (fork_generation_.inherited()) return;
  const reliable::Statistics& counts = statistics();
  log::info(
      "udp: sent_bytes={} retransmitted_bytes={} dropped_datagrams={} sent_datagrams={} "
      "duplicate_datagrams={} marked_datagrams={} acks={} probes={} pieces={} path_failures={}",
      counts.sent_bytes, counts.retransmitted_bytes, counts.dropped_datagrams,
      counts.sent_datagrams, counts.duplicate_datagrams, counts.marked_datagrams, counts.acks,
      counts.probes, counts.pieces, counts.path_failures);
}

Channel* UdpLink::connect(const wire::Name& peer, const wire::SessionState& state,
                          Duration timeout) {
  return station_.connect(peer, state, timeout);
}

std::string UdpLink::dial_advice(const wire::Name& peer) {
  if (host_interfaces_.empty())
    host_interfaces_ = net::choose_interfaces(net::describe_interfaces(), {});
  return net::suggest_subnet(host_interfaces_, station_.name.address, peer.address);
}

bool UdpLink::poll() {
  ++station_.polls;
  if (polls_to_skip_ != 0 && station_.pending.empty()) {
    --polls_to_skip_;
    return false;
  }
  const Station::Running running(station_);
  station_.read_clock();
  bool moved = station_.serve_pending();
  moved |= read(*hot_, kReadBudget);
  for (size_t route = 0; station_.sockets.routes() > 1 && route < station_.sockets.routes();
       ++route) {
    Port& port = station_.sockets.listener(route);
    if (&port != hot_ && port.bulk && station_.now - port.last_arrival < kIdle) {
      moved |= read(port, kReadBudget);
    }
  }
  if (moved) return true;  // whoever waits for it should not wait for the timers too
  station_.run_timers();
  relax();
  return false;
}

void UdpLink::run_timers(Time now) {
  ++station_.polls;  // an idle link gets no others, and a channel may be waiting for its next turn
  station_.now = now;
  const Station::Running running(station_);
  station_.serve_pending();
  if (!hot_->watched()) hot_->on_ready(0);
  while (Port* port = station_.sockets.ready().pop_front()) {
    read(*port, kReadBudget);
    if (port->socket.has_icmp_errors()) read_icmp_errors(*port);
  }
  station_.run_timers();
  station_.sockets.sweep();
  const Duration idle = station_.now - station_.last_traffic;
  if (busy() && idle > kIdle && hot_->watch()) set_busy(false);
  if (idle > kKeepBlocks) station_.commons.blocks.trim(kIdleBlocks);
}

Time UdpLink::prepare_to_sleep(Time now) {
  ++station_.polls;
  polls_awake_ = polls_to_skip_ = 0;
  station_.now = now;
  // The host may not be called from here, so a channel that has news for it leaves that to
  // run_timers.
  for (packet::PacketChannel& channel : station_.pending) channel.serve_quietly();
  if (!station_.pending.empty() || !station_.sockets.ready().empty()) return now;
  const Time next = std::max(station_.timers.next(), now);
  if (!hot_->watch()) return std::min<Time>(next, now + 1ms);
  if (station_.commons.blocks.free_count() <= kIdleBlocks) return next;
  return std::min(next, now + 2 * kKeepBlocks);
}

// After a poll that found nothing.
void UdpLink::relax() {
  polls_to_skip_ =
      static_cast<size_t>(std::min(station_.now - station_.last_traffic, kIdle) / kIdlePerSkip);
  if (++polls_awake_ >= kPollsBeforeUnwatching && busy()) hot_->unwatch();
}

bool UdpLink::read(Port& port, size_t budget) {
  Received received;
  bool any = false;
  for (size_t spent = 0; spent < budget; spent += std::max(received.size, kLeastCharge)) {
    const bool quick = !port.bulk && station_.now - port.seen_empty < kFresh;
    if (!(quick ? port.socket.receive_quickly(*buffer_, received)
                : port.socket.receive(*buffer_, received))) {
      port.seen_empty = station_.now;
      break;
    }
    any = true;
    if (!quick) station_.read_clock();
    dispatch(port, received);
    station_.serve_pending();
    // A short message that was waited for is likely to be alone, and its reader is in a hurry.
    if (quick && !port.bulk && budget == kReadBudget) break;
  }
  return any;
}

void UdpLink::dispatch(Port& port, const Received& received) {
  const reliable::Reception reception{station_.now, station_.now - received.age, port.route,
                                      received.marked};
  ConstBytes rest(buffer_->data(), received.size);
  bool frames = false;
  do {
    const auto header = wire::decode_header(rest);
    if (!header) {
      ++station_.commons.statistics.dropped_datagrams;
      break;
    }
    const ConstBytes packet = rest.first(header->length);
    rest = rest.subspan(header->length);
    auto* channel = static_cast<UdpChannel*>(station_.find(*header));
    bool valid = true;
    if (channel != nullptr) [[likely]] {
      channel->guarded([&] { valid = channel->receive(*header, packet, reception); });
    } else {
      valid = on_stranger(port, received.source, *header, packet);
    }
    if (valid) {
      frames |= header->type >= wire::PacketType::kData;
    } else {
      ++station_.commons.statistics.dropped_datagrams;
    }
    // Receive offload may have joined data to it, and the host must first hear that it is open.
    if (header->type == wire::PacketType::kAccept) station_.serve_pending();
  } while (!rest.empty());
  if (!frames) return;
  station_.note_traffic();
  port.last_arrival = station_.now;
  port.bulk = received.size >= wire::kSafeDatagram / 2;
  const bool listens = &port == &station_.sockets.listener(port.route);
  if (&port != hot_ && listens && hot_->watch()) {
    hot_ = &port;
    polls_awake_ = 0;
  }
}

void UdpLink::read_icmp_errors(Port& port) {
  std::vector<IcmpError> errors;
  while (errors.size() < kMostIcmpErrors) {
    const auto error = port.socket.take_icmp_error();
    if (!error) break;
    if (error->code != 0) errors.push_back(*error);
  }
  if (errors.empty()) return;
  // The kernel reports these ahead of the last things that the peer sent before it went.
  for (size_t route = 0; route < station_.sockets.routes(); ++route) {
    read(station_.sockets.listener(route), kWholeBuffer);
  }
  for (const IcmpError& error : errors) {
    auto* channel = static_cast<UdpChannel*>(station_.find(error.quoted.connection));
    if (channel != nullptr) channel->guarded([&] { channel->on_icmp_error(error); });
  }
  station_.serve_pending();
}

bool UdpLink::on_stranger(Port& port, const wire::SocketAddress& source,
                          const wire::PacketHeader& header, ConstBytes packet) {
  Caller caller(port.socket, source);
  return station_.on_stranger(caller, header, packet);
}

}  // namespace weft::link::udp
