#include "link/packet/channel_table.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "link/packet/packet_channel.hpp"

namespace weft::link::packet {
namespace {

std::shared_ptr<ContextPorts> joined(std::shared_ptr<ContextPorts> context_ports,
                                     uint16_t context) {
  if (!context_ports) context_ports = std::make_shared<ContextPorts>();
  if (context == 0) {
    fill_random(std::as_writable_bytes(std::span(context_ports->cookie_secret)));
  } else if (context >= context_ports->ports.size() || !context_ports->address.complete()) {
    throw Error(EINVAL, fmt::format("context {} has no endpoint to join", context));
  }
  return context_ports;
}

}  // namespace

ChannelTable::ChannelTable(Link& its_link, Host& its_host, const LinkOptions& options)
    : link(its_link),
      host(its_host),
      environment(options.environment),
      context_ports(joined(options.context_ports, options.context)),
      name{.context = options.context},
      credentials(context_ports->cookie_secret, options.settings.auth_key,
                  options.settings.job_key),
      commons{.credit = reliable::CreditShare(0),
              .peer_timeout = options.settings.peer_timeout,
              .lanes = 1,
              .refusals_end = !options.settings.is_mpi_rank()},
      now(environment.now()),
      channels_(0, IdHash{environment.random() | 1}) {}

ChannelTable::~ChannelTable() {
  if (name.address.complete()) context_ports->ports[name.context] = 0;
}

void ChannelTable::take_name(const wire::Address& bound) {
  if (name.context == 0) context_ports->address = bound;
  name.address = context_ports->address;
  context_ports->ports[name.context] = bound.context_port() + 1;
}

void ChannelTable::destroy_channels() {
  last_found_ = nullptr;
  channels_.clear();
}

PacketChannel* ChannelTable::connect(const wire::Name& peer, const wire::SessionState& state,
                                     Duration timeout) {
  if (!peer.address.complete() || peer.address.kind != name.address.kind) return nullptr;
  if (peer == name) return nullptr;  // both ends would have the same id in one table
  PacketChannel& channel = add(environment.random());
  try {
    channel.dial(peer, state, timeout);
  } catch (...) {
    destroy(channel);
    throw;
  }
  return &channel;
}

PacketChannel* ChannelTable::find(uint64_t id) const {
  const auto found = channels_.find(id);
  return found == channels_.end() ? nullptr : found->second.get();
}

PacketChannel* ChannelTable::look_up(const wire::PacketHeader& header) {
  PacketChannel* channel = find(header.connection);
  if (channel == nullptr) return nullptr;
  // Context 0 hears its own hello when it dials a sibling.
  if (header.type == wire::PacketType::kHello && !channel->answered()) return nullptr;
  last_id_ = header.connection;
  return last_found_ = channel;
}

bool ChannelTable::serve_pending() {
  bool sent = false;
  while (PacketChannel* channel = pending.pop_front()) {
    if (channel->gone()) {
      destroy(*channel);
      continue;
    }
    const uint64_t before = commons.statistics.sent_datagrams;
    channel->guarded([&] { channel->serve(); });
    sent |= commons.statistics.sent_datagrams != before;
  }
  if (sent) note_traffic();
  return sent;
}

void ChannelTable::run_due_timers() {
  const Time start = read_clock();
  while (timers.next() <= start) {
    auto& channel = static_cast<PacketChannel&>(timers.first());
    const Time due = channel.due();
    timers.cancel(channel);
    channel.guarded([&] { channel.on_timer(due); });
  }
  serve_pending();
}

void ChannelTable::fail_all(const std::exception& error) {
  // The host may dial from its callback, which changes the table.
  std::vector<PacketChannel*> all;
  for (const auto& entry : channels_) all.push_back(entry.second.get());
  for (PacketChannel* channel : all) channel->fail(error);
}

PacketChannel& ChannelTable::add(uint64_t id) {
  return *channels_.emplace(id, make_channel(id)).first->second;
}

void ChannelTable::destroy(PacketChannel& channel) {
  last_found_ = nullptr;
  channels_.erase(channel.id());
}

}  // namespace weft::link::packet
