#include "link/udp/udp_link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/packet/admission.hpp"
#include "link/udp/channel.hpp"

namespace weft::link::udp {
namespace {

constexpr size_t kEagerLimit = 64 * kKiB;

// How often a port is drawn anew because another program has it for TCP.
constexpr int kPortTries = 16;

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

// While a payload arrives by the stream, that is most likely what the caller waits for.
constexpr size_t kPollsPerReadInPart = 4;

// Beside a connected listener, the hot socket is read only in one of this many polls.
constexpr size_t kPollsPerReadOfOthers = 8;

// Changing the epoll set costs about as much as this many polls.
constexpr size_t kPollsBeforeUnwatching = 64;

constexpr Duration kKeepExtraListeners = 500ms;
constexpr Duration kKeepBlocks = 200ms;
constexpr size_t kIdleBlocks = 2;
constexpr size_t kMostIcmpErrors = 64;

// More in flight than this only pushes the buffers out of the cache.
constexpr size_t kMostCredit = 4 * kMiB;

// Where the MTU is below kSafeDatagram, each datagram goes in fragments.
size_t datagram_size(const LinkInterface& interface, bool sealed) {
  const size_t headers = interface.address.family() == AF_INET ? 28 : 48;
  const size_t longest = std::min(interface.mtu - headers, wire::kMaxDatagram);
  return std::max(longest - (sealed ? wire::kSealOverhead : 0), wire::kSafeDatagram);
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
    : Link({.name = options.settings.use_udp ? "udp" : "tcp",
            .eager_limit = kEagerLimit,
            .pipelines_writes = true}),
      PacketShared(*this, its_host, options),
      carriers_{
          {host.poller(), checked_interfaces(options), options.settings, options.wildcard},
          {host.poller(), options.settings, encryption ? static_cast<tcp::Sealer*>(this) : nullptr},
          options.settings.use_udp,
          options.settings.use_tcp,
          options.settings.tcp_bulk},
      channels_(*this,
                [this](uint64_t id) {
                  return std::make_unique<UdpChannel>(static_cast<PacketShared&>(*this), carriers_,
                                                      id);
                }),
      buffer_(std::make_unique_for_overwrite<std::array<std::byte, 64 * kKiB>>()) {
  if (carriers_.use_tcp) listen_on_tcp(options);
  hot_ = &sockets_.listener(0);
  // Connected to itself, the socket keeps the port, and the kernel sends other callers on to TCP.
  if (!carriers_.use_udp) hot_->socket.connect(hot_->socket.address().to_sockaddr());
  reliable_state.credit = reliable::CreditShare(credit_of(sockets_));
  reliable_state.longest_packet = std::min(options.longest_frame + reliable::SendBuffer::kOverhead,
                                           reliable_state.longest_packet);
  reliable_state.lanes = std::clamp<size_t>(options.settings.udp_paths, 1, wire::kMaxLanes);
  set_address(sockets_.interfaces()[0].address);
}

void UdpLink::listen_on_tcp(const LinkOptions& options) {
  const bool any_port = options.context != 0 || options.interfaces[0].address.port == 0;
  try {
    for (int tries = 1;; ++tries) {
      try {
        return carriers_.streams.listen(
            net::scoped(sockets_.listener(0).socket.address(), sockets_.interfaces()[0].index));
      } catch (const Error& error) {
        if (error.code() != EADDRINUSE || !any_port || tries == kPortTries) throw;
      }
      sockets_.rebind();
    }
  } catch (const Error& error) {
    if (!carriers_.use_udp) throw;
    log::warn("peers will reach this endpoint only by UDP: {}", error.what());
  }
}

UdpLink::~UdpLink() {
  if (fork_generation_.inherited()) return;
  const reliable::Statistics& counts = statistics();
  log::info(
      "udp: sent_bytes={} retransmitted_bytes={} dropped_datagrams={} sent_datagrams={} "
      "duplicate_datagrams={} marked_datagrams={} acks={} probes={} pieces={} path_failures={} "
      "rejected_packets={}",
      counts.sent_bytes, counts.retransmitted_bytes, counts.dropped_datagrams,
      counts.sent_datagrams, counts.duplicate_datagrams, counts.marked_datagrams, counts.acks,
      counts.probes, counts.fragments, counts.path_failures, counts.rejected_packets);
}

wire::TransportParameters UdpLink::local_parameters() const {
  wire::TransportParameters parameters{
      .datagram_size = static_cast<uint16_t>(reliable_state.longest_packet),
      .credit = reliable_state.credit.initial(),
      .port = sockets_.interfaces()[0].address.port,
      .uses_udp = carriers_.use_udp,
      .listens_on_tcp = carriers_.streams.listens()};
  for (const LinkInterface& interface : sockets_.interfaces()) {
    parameters.datagram_size =
        std::min(parameters.datagram_size,
                 static_cast<uint16_t>(datagram_size(interface, encryption != nullptr)));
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
  const TimerRead timer_read = std::exchange(timer_read_, TimerRead::kNone);
  bool moved = timer_read == TimerRead::kMoved;
  if (polls_to_skip_ != 0 && pending.empty()) {
    --polls_to_skip_;
    return moved;
  }
  const CallbackScope scope(*this);
  read_clock();
  moved |= channels_.serve_pending();
  if (timer_read == TimerRead::kNone) {
    const bool udp_waits = carriers_.streams.part_is_arriving() && polls % kPollsPerReadInPart != 0;
    const bool arrived = carriers_.use_udp && !udp_waits && read_hot();
    moved |= poll_stream(arrived) || arrived;
  }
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

bool UdpLink::read_hot() {
  PolledSocket* connected = sockets_.connected_listener();
  if (connected == nullptr) return read(*hot_, kReadBudget);
  return read(*connected, kReadBudget) ||
         (polls % kPollsPerReadOfOthers == 0 && read(*hot_, kReadBudget));
}

// It comes first, since its peer's Close may reach the listener from another source port.
bool UdpLink::drain_connected_listener() {
  PolledSocket* connected = sockets_.connected_listener();
  return connected != nullptr && read(*connected, kWholeBuffer);
}

bool UdpLink::watch_hot() {
  PolledSocket* connected = sockets_.connected_listener();
  return hot_->watch() && (connected == nullptr || connected->watch());
}

// The caller may be waiting for a datagram that has just come, so the stream then loses one turn.
bool UdpLink::poll_stream(bool after_datagram) {
  stream_lost_turn_ = after_datagram && !stream_lost_turn_;
  return !stream_lost_turn_ && after_streams(carriers_.streams.poll(*this, now));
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
  if (now >= reliable_state.next_overload_review())
    reliable_state.review_overload(now, sockets_.take_drops());
  channels_.serve_pending();
  if (!hot_->watched()) hot_->on_ready(0);
  bool moved = drain_connected_listener();
  while (PolledSocket* polled = sockets_.ready().pop_front()) {
    moved |= read(*polled, kReadBudget);
    if (polled->socket.has_icmp_errors()) read_icmp_errors(*polled);
  }
  moved |= review_connected_listener();
  moved |= poll_stream(moved);
  moved |= after_streams(carriers_.streams.run_timers(*this, now));
  if (busy()) timer_read_ = moved ? TimerRead::kMoved : TimerRead::kEmpty;
  channels_.run_timers();
  review_extra_listeners();
  sockets_.sweep();
  const Duration idle = now - last_traffic;
  if (busy() && idle > kIdle && watch_hot()) set_busy(false);
  if (idle > kKeepBlocks) reliable_state.blocks.trim(kIdleBlocks);
}

// True if it has read anything.
bool UdpLink::review_connected_listener() {
  const PolledSocket* connected = sockets_.connected_listener();
  const Duration idle = now - (connected != nullptr ? connected : hot_)->last_arrival;
  if (idle > kIdle || extra_listeners_until_ != kNever) main_flow_.forget();
  if (!main_flow_.wants_listener(now)) return close_connected_listener();
  if (connected != nullptr) return false;
  if (!sockets_.open_connected_listener(hot_->route, main_flow_.source())) {
    main_flow_.on_listener_failed(now);
    return false;
  }
  sockets_.connected_listener()->last_arrival = now;
  return read(*hot_, kWholeBuffer);  // or the flow's later datagrams would overtake these
}

bool UdpLink::close_connected_listener() {
  return sockets_.connected_listener() != nullptr &&
         read(*sockets_.take_connected_listener(), kWholeBuffer);
}

// Only the first listener is polled, so the others are not kept: they would add to the latency.
void UdpLink::review_extra_listeners() {
  const reliable::Overload& overload = reliable_state.overload;
  // A longer queue of hellos would only fill with their repeats.
  const bool opens = reliable_state.credit.senders(now) >= wire::Load::kSwampingSenders ||
                     (overload.dropping() && !overload.dialled());
  const bool keeps = extra_listeners_until_ != kNever &&
                     (overload.dropping() || overload.backoff() != reliable::Backoff());
  if ((opens || keeps) && carriers_.use_udp) {
    close_connected_listener();  // it does not share the port
    if (extra_listeners_until_ == kNever) sockets_.open_extra_listeners();
    extra_listeners_until_ = now + kKeepExtraListeners;
  } else if (now >= extra_listeners_until_) {
    for (const auto& extra : sockets_.extra_listeners()) read(*extra, kWholeBuffer);
    sockets_.close_extra_listeners();
    extra_listeners_until_ = kNever;
  }
}

Time UdpLink::prepare_to_sleep(Time time) {
  polls_awake_ = polls_to_skip_ = 0;
  if (!channels_.prepare_to_sleep(time) || !sockets_.ready().empty()) return now;
  const Time next =
      std::max(std::min({timers.next(), carriers_.streams.prepare_to_sleep(now),
                         extra_listeners_until_, reliable_state.next_overload_review()}),
               now);
  if (!watch_hot()) return std::min<Time>(next, now + 1ms);
  if (reliable_state.blocks.free_count() <= kIdleBlocks) return next;
  return std::min(next, now + 2 * kKeepBlocks);
}

void UdpLink::on_empty_poll() {
  polls_to_skip_ = static_cast<size_t>(std::min(now - last_traffic, kIdle) / kIdlePerSkip);
  if (++polls_awake_ < kPollsBeforeUnwatching || !busy()) return;
  hot_->unwatch();
  if (PolledSocket* connected = sockets_.connected_listener()) connected->unwatch();
}

bool UdpLink::read(PolledSocket& polled, size_t budget) {
  ReceivedDatagram received;
  bool any = false;
  for (size_t spent = 0; spent < budget; spent += std::max(received.size, kLeastCharge)) {
    const bool quick = !polled.bulk && now - polled.seen_empty < kFresh;
    const bool was_empty = quick || polled.seen_empty > polled.last_arrival;
    if (!(quick ? polled.socket.receive_quickly(*buffer_, received)
                : polled.socket.receive(*buffer_, received))) {
      polled.seen_empty = now;
      break;
    }
    any = true;
    reliable_state.overload.on_read();
    if (!quick) read_clock();
    dispatch(polled, received);
    channels_.serve_pending();
    // A short message that was waited for is likely to be alone, so return it without another read.
    if (was_empty && received.age < kFresh && !polled.bulk && budget == kReadBudget) break;
  }
  return any;
}

void UdpLink::dispatch(PolledSocket& polled, const ReceivedDatagram& received) {
  const reliable::RxInfo rx{now, now - received.age, polled.route, received.marked};
  // Another flow can reach a connected listener just before it connects, and is owed its answers.
  PolledSocket& answering = polled.only_receives ? sockets_.listener(polled.route) : polled;
  Bytes rest(buffer_->data(), received.size);
  bool frames = false;
  do {
    auto header = wire::decode_header(rest);
    if (!header) {
      ++reliable_state.statistics.dropped_datagrams;
      break;
    }
    Bytes packet = rest.first(header->length);
    rest = rest.subspan(header->length);
    auto* channel = static_cast<UdpChannel*>(channels_.find(*header));
    bool valid = true;
    if (channel != nullptr) [[likely]] {
      channel->guarded([&] {
        if (encryption && wire::is_sealed(header->type)) [[unlikely]] {
          packet = channel->unseal(packet);
          header->length = static_cast<uint16_t>(packet.size());
        }
        valid = !packet.empty() && channel->receive(*header, packet, rx, answering, received);
      });
    } else {
      valid = on_unknown_sender(answering, received, *header, packet);
    }
    if (valid) {
      frames |=
          header->type >= wire::PacketType::kData && header->type <= wire::PacketType::kFragment;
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
  polled.bulk ? main_flow_.forget() : main_flow_.on_short_datagram(received.source);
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
  drain_connected_listener();
  for (size_t route = 0; route < sockets_.routes(); ++route) {
    read(sockets_.listener(route), kWholeBuffer);
  }
  for (const auto& extra : sockets_.extra_listeners()) read(*extra, kWholeBuffer);
  for (const IcmpError& error : errors) {
    auto* channel = static_cast<UdpChannel*>(channels_.find(error.quoted.connection));
    if (channel != nullptr) channel->guarded([&] { channel->on_icmp_error(error); });
  }
  channels_.serve_pending();
}

bool UdpLink::on_unknown_sender(PolledSocket& polled, const ReceivedDatagram& received,
                                const wire::PacketHeader& header, ConstBytes packet) {
  const packet::UnknownSender sender{net::address_of(received.source),
                                     [&](ConstBytes reply) {
                                       polled.socket.send(received.source, reply, reply.size(),
                                                          received.destination);
                                     },
                                     [&](packet::PacketChannel& channel, const wire::Hello& hello) {
                                       static_cast<UdpChannel&>(channel).introduce(hello, received);
                                     }};
  return packet::admit(*this, channels_, sender, header, packet);
}

void UdpLink::on_packet(tcp::Stream& stream, const wire::PacketHeader& header, ConstBytes packet) {
  bool valid = stream.owner == nullptr;
  if (auto* channel = static_cast<UdpChannel*>(channels_.find(header))) {
    channel->guarded([&] { valid = channel->receive(header, packet, stream); });
    // The engine must hear of the opening before the data behind it.
    if (header.type == wire::PacketType::kAccept) channels_.serve_pending();
  } else if (valid) {
    const packet::UnknownSender sender{stream.remote(),
                                       [&](ConstBytes reply) { stream.send(reply); },
                                       [&](packet::PacketChannel& added, const wire::Hello& hello) {
                                         static_cast<UdpChannel&>(added).introduce(hello, stream);
                                       }};
    // A refusal leaves the stream open, so that it is sure to arrive.
    if (!packet::admit(*this, channels_, sender, header, packet))
      ++reliable_state.statistics.dropped_datagrams;
    channels_.serve_pending();
  }
  if (valid) return;
  ++reliable_state.statistics.dropped_datagrams;
  stream.close(EPROTO);
}

packet::PacketChannel& UdpLink::sealing_channel(uint64_t id) {
  packet::PacketChannel* channel = channels_.find(id);
  if (channel == nullptr) throw Error(ENOKEY, "a packet has no connection to take its keys from");
  return *channel;
}

ConstBytes UdpLink::seal(ConstBytes packets, uint64_t& chain) {
  const auto header = load<wire::PacketHeader>(packets.data());
  if (!wire::is_sealed(header.type)) return packets;
  return sealing_channel(header.connection).seal(packets, &chain);
}

ConstBytes UdpLink::seal_part(uint64_t connection, ConstBytes announcement, ConstBytes& bytes,
                              uint64_t& chain, Bytes into) {
  return sealing_channel(connection).seal_part(announcement, bytes, chain, into);
}

Bytes UdpLink::unseal(Bytes packet, uint64_t& chain) {
  packet::PacketChannel& channel =
      sealing_channel(load<wire::PacketHeader>(packet.data()).connection);
  Bytes plain;
  channel.guarded([&] { plain = channel.unseal(packet, &chain); });
  if (plain.empty()) ++reliable_state.statistics.dropped_datagrams;
  return plain;
}

bool UdpLink::after_streams(bool moved) {
  if (moved) {
    read_clock();
    note_traffic();
  }
  return (!pending.empty() && channels_.serve_pending()) || moved;
}

}  // namespace weft::link::udp
