#include "session/simulated_link.hpp"

namespace weft::test {

class SimulatedLink::SimulatedChannel final : public link::packet::ReliableChannel {
 public:
  SimulatedChannel(SimulatedLink& link, uint64_t id) : ReliableChannel(link, id), link_(link) {}

 private:
  void aim(const wire::Address& context) override { peer_ = context; }
  void open(const wire::TransportParameters& terms, Duration round_trip) override {
    connect(1, terms, round_trip);
  }
  std::string trouble() const override { return {}; }
  bool transmit(wire::PathId /*path*/, ConstBytes datagrams, size_t stride) override {
    for (size_t offset = 0; offset < datagrams.size(); offset += stride) {
      link_.send_(peer_, datagrams.subspan(offset, std::min(stride, datagrams.size() - offset)));
    }
    return true;
  }

  SimulatedLink& link_;
  wire::Address peer_;
};

class SimulatedLink::Caller final : public link::packet::UnknownSender {
 public:
  Caller(const Send& send, const wire::Address& address) : send_(send) { source = address; }
  void reply(ConstBytes packet) override { send_(source, packet); }

 private:
  const Send& send_;
};

SimulatedLink::SimulatedLink(link::Host& its_host, const link::LinkOptions& options,
                             std::deque<Arrival>& socket, Send send)
    : Link({.name = "simulated", .eager_limit = 16 * kKiB}),
      ChannelTable(*this, its_host, options),
      socket_(socket),
      send_(std::move(send)) {
  commons.credit = reliable::CreditShare(kMiB);
  commons.lanes = options.settings.udp_paths;
  take_name(options.interfaces[0].address);
}

wire::TransportParameters SimulatedLink::terms() const {
  return {.datagram_size = 8972, .credit = commons.credit.opening()};
}

std::unique_ptr<link::packet::PacketChannel> SimulatedLink::make_channel(uint64_t id) {
  return std::make_unique<SimulatedChannel>(*this, id);
}

void SimulatedLink::run_timers(Time time) {
  ++polls;
  now = time;
  const Running running(*this);
  for (serve_pending(); !socket_.empty(); serve_pending()) {
    const Arrival arrival = std::move(socket_.front());
    socket_.pop_front();
    dispatch(arrival);
  }
  ChannelTable::run_timers();
}

void SimulatedLink::dispatch(const Arrival& arrival) {
  const auto header = load<wire::PacketHeader>(arrival.packet.data());
  auto* channel =
      static_cast<SimulatedChannel*>(arrival.bounced ? find(header.connection) : find(header));
  if (arrival.bounced) {
    if (channel != nullptr) channel->on_port_unreachable(header);
  } else if (channel != nullptr) {
    channel->receive(header, arrival.packet, {now, std::max(arrival.at, now - 1s)});
  } else {
    Caller caller(send_, arrival.source);
    on_stranger(caller, header, arrival.packet);
  }
}

Time SimulatedLink::prepare_to_sleep(Time time) {
  ++polls;
  now = time;
  for (link::packet::PacketChannel& channel : pending) channel.serve_quietly();
  return pending.empty() && socket_.empty() ? timers.next() : now;
}

}  // namespace weft::test
