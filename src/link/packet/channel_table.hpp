// Owns one link's channels, by connection id, and runs their pending work and timers. An ended
// channel is destroyed by serve_pending, and so never under a call of its own.
#pragma once

#include <tsl/robin_map.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

#include "link/packet/packet_channel.hpp"

namespace weft::link::packet {

class ChannelTable {
 public:
  using Factory = std::function<std::unique_ptr<PacketChannel>(uint64_t id)>;

  ChannelTable(PacketShared& shared, Factory factory);

  // As Link::connect.
  PacketChannel* connect(const wire::Name& peer, const wire::SessionState& state, Duration timeout);

  PacketChannel& add(uint64_t id) { return *channels_.emplace(id, factory_(id)).first->second; }
  void destroy(PacketChannel& channel);
  void clear();

  // The channel that takes this packet, or null.
  PacketChannel* find(const wire::PacketHeader& header) {
    const bool same = last_found_ != nullptr && last_id_ == header.connection;
    return same && header.type != wire::PacketType::kHello ? last_found_ : look_up(header);
  }
  PacketChannel* find(uint64_t id) const;

  template <class Condition>
  bool any_of(Condition condition) const {
    return std::any_of(channels_.begin(), channels_.end(),
                       [&](const auto& entry) { return condition(*entry.second); });
  }

  // True if any frame was sent.
  bool serve_pending();
  void run_timers() {
    if (shared_.timers.next() <= shared_.now) run_due_timers();
  }

  // For Link::prepare_to_sleep, which may not call the engine. False if work is left pending.
  bool prepare_to_sleep(Time now);

  void fail_all(const std::exception& error);

 private:
  // Spreads ids that a peer chose to collide.
  struct IdHash {
    uint64_t factor;
    size_t operator()(uint64_t id) const { return id * factor >> 32; }
  };

  PacketChannel* look_up(const wire::PacketHeader& header);
  void run_due_timers();

  PacketShared& shared_;
  Factory factory_;
  tsl::robin_map<uint64_t, std::unique_ptr<PacketChannel>, IdHash> channels_;
  PacketChannel* last_found_ = nullptr;
  uint64_t last_id_ = 0;
};

}  // namespace weft::link::packet
