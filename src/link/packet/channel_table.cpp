#include "link/packet/channel_table.hpp"

#include <utility>
#include <vector>

namespace weft::link::packet {

ChannelTable::ChannelTable(PacketShared& shared, Factory factory)
    : shared_(shared),
      factory_(std::move(factory)),
      channels_(0, IdHash{shared.clock_and_random.random() | 1}) {}

void ChannelTable::clear() {
  last_found_ = nullptr;
  channels_.clear();
}

PacketChannel* ChannelTable::connect(const wire::Name& peer, const wire::SessionState& state,
                                     Duration timeout) {
  if (!peer.address.complete() || peer.address.kind != shared_.name.address.kind) return nullptr;
  if (peer == shared_.name) return nullptr;  // both ends would have the same id in one table
  PacketChannel& channel = add(shared_.clock_and_random.random());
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
  // Context 0 hears its own hello when it dials another context of its endpoint.
  if (header.type == wire::PacketType::kHello && !channel->is_passive()) return nullptr;
  last_id_ = header.connection;
  return last_found_ = channel;
}

bool ChannelTable::serve_pending() {
  bool sent = false;
  while (PacketChannel* channel = shared_.pending.pop_front()) {
    if (channel->gone()) {
      destroy(*channel);
      continue;
    }
    const uint64_t before = shared_.reliable_state.statistics.sent_datagrams;
    channel->guarded([&] { channel->serve(); });
    sent |= shared_.reliable_state.statistics.sent_datagrams != before;
  }
  if (sent) shared_.note_traffic();
  return sent;
}

void ChannelTable::run_due_timers() {
  const Time start = shared_.read_clock();
  while (shared_.timers.next() <= start) {
    auto& channel = static_cast<PacketChannel&>(shared_.timers.first());
    const Time due = channel.due();
    shared_.timers.cancel(channel);
    channel.guarded([&] { channel.on_timer(due); });
  }
  serve_pending();
}

void ChannelTable::fail_all(const std::exception& error) {
  // The engine may dial from its callback, which changes the table.
  std::vector<PacketChannel*> all;
  for (const auto& entry : channels_) all.push_back(entry.second.get());
  for (PacketChannel* channel : all) channel->fail(error);
}

bool ChannelTable::prepare_to_sleep(Time now) {
  ++shared_.polls;
  shared_.now = now;
  List<PacketChannel> due;  // a channel may schedule itself again
  due.splice(shared_.pending);
  while (PacketChannel* channel = due.pop_front()) {
    shared_.pending.push_back(*channel);
    try {
      channel->serve_without_callbacks();
    } catch (...) {
      shared_.pending.splice(due);
      throw;
    }
  }
  return shared_.pending.empty();
}

void ChannelTable::destroy(PacketChannel& channel) {
  last_found_ = nullptr;
  channels_.erase(channel.id());
}

}  // namespace weft::link::packet
