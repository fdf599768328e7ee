#include "link/udp/udp_link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/packet/admission.hpp"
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

// A read takes as long as a local round trip. So after one that found nothing, each of the next
// kMostDeferrals local messages puts the next read off by kPollsPerDeferral.
constexpr size_t kMostDeferrals = 16;
constexpr size_t kPollsPerDeferral = 128;

// Changing the epoll set costs about as much as this many polls.
constexpr size_t kPollsBeforeUnwatching = 64;

constexpr Duration kKeepBlocks = 200ms;
constexpr size_t kIdleBlocks = 2;
constexpr size_t kMostIcmpErrors = 64;

// More in flight than this only pushes the buffers out of the cache.
constexpr size_t kMostCredit = 4 * kMiB;

// Where the MTU is below kSafeDatagram, each datagram goes in fragments.
size_t datagram_size(const LinkInterface& interface) {
  const size_t headers = interface.address.family() == AF_INET ? 28 : 48;
  return std::clamp(interface.mtu - headers, wire::kSafeDatagram, wire::kMaxDatagram);
}

std::vector<LinkInterface> checked_interfaces(const LinkOptions& options) {
  std::vector<LinkInterface> interfaces = options.interfaces;
  if (interfaces.empty()) throw Error(EINVAL, "the udp link needs an interface");
  if (interfaces.size() > wire::kMaxRoutes) {
    log::warn("udp: using the first {} of {} interfaces", wire::kMaxRoutes, interfaces.size());
    interfaces.resize(wire::kMaxRoutes);
  }
  for (LinkInterface& interface : interfaces) {
    if (!interface.address.with_port(1).complete()) {
      throw Error(EINVAL, fmt::format("{} is not a host's address", interface.address.host_text()));
    }
    if (interface.mtu < net::kMinMtu) {
      throw Error(EINVAL, fmt::format("the MTU of {} is {}, and Weft needs {}",
                                      interface.address.host_text(), interface.mtu, net::kMinMtu));
    }
    if (options.context != 0) interface.address.port = 0;
  }
  return interfaces;
}

// The kernel counts its own overhead against the buffer: over a third, for a frame of 1500 bytes.
size_t credit_of(const SocketSet& sockets) {
  return std::min(sockets.listener(0).socket.receive_buffer() / 16 * 9, kMostCredit);
}

}  // namespace

UdpLink::UdpLink(Host& its_host, const LinkOptions& options)
    : Link(kTraits),
      PacketShared(*this, its_host, options),
      sockets_(host.poller(), checked_interfaces(options), options.settings),
      channels_(*this,
                [this](uint64_t id) {
                  return std::make_unique<UdpChannel>(static_cast<PacketShared&>(*this), sockets_,
                                                      id);
                }),
      hot_(&sockets_.listener(0)),
      buffer_(std::make_unique_for_overwrite<std::array<std::byte, 64 * kKiB>>()) {
  reliable_state.credit = reliable::CreditShare(credit_of(sockets_));
  reliable_state.lanes = std::clamp<size_t>(options.settings.udp_paths, 1, wire::kMaxLanes);
  set_address(sockets_.listener(0).socket.address());
}

UdpLink::~UdpLink() {
  if (fork_generation_.inherited()) return;
  const reliable::Statistics& counts = statistics();
  log::info(
      "udp: sent_bytes={} retransmitted_bytes={} dropped_datagrams={} sent_datagrams={} "
      "duplicate_datagrams={} marked_datagrams={} acks={} probes={} pieces={} path_failures={}",
      counts.sent_bytes, counts.retransmitted_bytes, counts.dropped_datagrams,
      counts.sent_datagrams, counts.duplicate_datagrams, counts.marked_datagrams, counts.acks,
      counts.probes, counts.fragments, counts.path_failures);
}

wire::TransportParameters UdpLink::local_parameters() const {
  wire::TransportParameters parameters{.datagram_size = wire::kMaxDatagram,
                                       .credit = reliable_state.credit.initial()};
  for (const LinkInterface& interface : sockets_.interfaces()) {
    parameters.datagram_size =
        std::min(parameters.datagram_size, static_cast<uint16_t>(datagram_size(interface)));
    if (&interface != &sockets_.interfaces().front()) {
      parameters.extra_addresses[parameters.extra_count++] = interface.address;
    }
  }
  return parameters;
}

std::string UdpLink::dial_advice(const wire::Name& peer) {
  if (host_interfaces_.empty())
    host_interfaces_ = net::choose_interfaces(net::describe_interfaces(), {});
  return net::suggest_subnet(host_interfaces_, name().address, peer.address);
}

bool UdpLink::poll() {
  ++polls;
  if (polls_to_skip_ != 0 && pending.empty()) {
    --polls_to_skip_;
    return false;
  }
  const CallbackScope scope(*this);
  read_clock();
  bool moved = channels_.serve_pending();
  moved |= read(*hot_, kReadBudget);
  for (size_t route = 0; sockets_.routes() > 1 && route < sockets_.routes(); ++route) {
    PolledSocket& polled = sockets_.listener(route);
    if (&polled != hot_ && polled.bulk && now - polled.last_arrival < kIdle) {
      moved |= read(polled, kReadBudget);
    }
  }
  deferrals_left_ = moved ? 0 : kMostDeferrals;
  if (moved) return true;  // the caller should not wait for the timers too
  channels_.run_timers();
  on_empty_poll();
  return false;
}

void UdpLink::on_other_traffic() {
  if (deferrals_left_ == 0) {
    polls_to_skip_ = 0;
    return;
  }
  --deferrals_left_;
  polls_to_skip_ = kPollsPerDeferral;
}

void UdpLink::run_timers(Time time) {
  ++polls;  // an idle link is not polled, and a channel may be waiting for its next turn
  now = time;
  const CallbackScope scope(*this);
  channels_.serve_pending();
  if (!hot_->watched()) hot_->on_ready(0);
  while (PolledSocket* polled = sockets_.ready().pop_front()) {
    read(*polled, kReadBudget);
    if (polled->socket.has_icmp_errors()) read_icmp_errors(*polled);
  }
  channels_.run_timers();
  sockets_.sweep();
  const Duration idle = now - last_traffic;
  if (busy() && idle > kIdle && hot_->watch()) set_busy(false);
  if (idle > kKeepBlocks) reliable_state.blocks.trim(kIdleBlocks);
}

Time UdpLink::prepare_to_sleep(Time time) {
  polls_awake_ = polls_to_skip_ = 0;
  if (!channels_.prepare_to_sleep(time) || !sockets_.ready().empty()) return now;
  const Time next = std::max(timers.next(), now);
  if (!hot_->watch()) return std::min<Time>(next, now + 1ms);
  if (reliable_state.blocks.free_count() <= kIdleBlocks) return next;
  return std::min(next, now + 2 * kKeepBlocks);
}

void UdpLink::on_empty_poll() {
  polls_to_skip_ = static_cast<size_t>(std::min(now - last_traffic, kIdle) / kIdlePerSkip);
  if (++polls_awake_ >= kPollsBeforeUnwatching && busy()) hot_->unwatch();
}

bool UdpLink::read(PolledSocket& polled, size_t budget) {
  ReceivedDatagram received;
  bool any = false;
  for (size_t spent = 0; spent < budget; spent += std::max(received.size, kLeastCharge)) {
    const bool quick = !polled.bulk && now - polled.seen_empty < kFresh;
    if (!(quick ? polled.socket.receive_quickly(*buffer_, received)
                : polled.socket.receive(*buffer_, received))) {
      polled.seen_empty = now;
      break;
    }
    any = true;
    if (!quick) read_clock();
    dispatch(polled, received);
    channels_.serve_pending();
    // A short message that was waited for is likely to be alone, so return it without another read.
    if (quick && !polled.bulk && budget == kReadBudget) break;
  }
  return any;
}

void UdpLink::dispatch(PolledSocket& polled, const ReceivedDatagram& received) {
  const reliable::RxInfo rx{now, now - received.age, polled.route, received.marked};
  ConstBytes rest(buffer_->data(), received.size);
  bool frames = false;
  do {
    const auto header = wire::decode_header(rest);
    if (!header) {
      ++reliable_state.statistics.dropped_datagrams;
      break;
    }
    const ConstBytes packet = rest.first(header->length);
    rest = rest.subspan(header->length);
    auto* channel = static_cast<UdpChannel*>(channels_.find(*header));
    bool valid = true;
    if (channel != nullptr) [[likely]] {
      channel->guarded([&] { valid = channel->receive(*header, packet, rx); });
    } else {
      valid = on_unknown_sender(polled, received.source, *header, packet);
    }
    if (valid) {
      frames |= header->type >= wire::PacketType::kData;
    } else {
      ++reliable_state.statistics.dropped_datagrams;
    }
    // GRO may have joined data to the Accept, and the engine must hear of the opening first.
    if (header->type == wire::PacketType::kAccept) channels_.serve_pending();
  } while (!rest.empty());
  if (!frames) return;
  note_traffic();
  polled.last_arrival = now;
  polled.bulk = received.size >= wire::kSafeDatagram / 2;
  const bool listens = &polled == &sockets_.listener(polled.route);
  if (&polled != hot_ && listens && hot_->watch()) {
    hot_ = &polled;
    polls_awake_ = 0;
  }
}

void UdpLink::read_icmp_errors(PolledSocket& polled) {
  std::vector<IcmpError> errors;
  while (errors.size() < kMostIcmpErrors) {
    const auto error = polled.socket.take_icmp_error();
    if (!error) break;
    if (error->code != 0) errors.push_back(*error);
  }
  if (errors.empty()) return;
  // The kernel reports ICMP errors ahead of the last packets that the peer sent before it went.
  for (size_t route = 0; route < sockets_.routes(); ++route) {
    read(sockets_.listener(route), kWholeBuffer);
  }
  for (const IcmpError& error : errors) {
    auto* channel = static_cast<UdpChannel*>(channels_.find(error.quoted.connection));
    if (channel != nullptr) channel->guarded([&] { channel->on_icmp_error(error); });
  }
  channels_.serve_pending();
}

bool UdpLink::on_unknown_sender(PolledSocket& polled, const wire::SocketAddress& source,
                                const wire::PacketHeader& header, ConstBytes packet) {
  const packet::UnknownSender sender{
      wire::Address::from_sockaddr(&source, source.size()).value_or(wire::Address{}),
      [&](ConstBytes reply) { polled.socket.send(source, reply, reply.size()); }};
  return packet::admit(*this, channels_, sender, header, packet);
}

}  // namespace weft::link::udp
