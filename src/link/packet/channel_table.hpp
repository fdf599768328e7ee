// The local end of every channel of one link that speaks wire/packet.hpp: who it is, and what its
// channels share. The link moves the packets, and brings them here.
//
// channel_table.cpp keeps the channels and runs their timers; admission.cpp answers strangers.
// A packet finds its channel by its connection id alone. Channels are destroyed only while the
// pending list is served, and so never under a call of their own.
#pragma once

#include <tsl/robin_map.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "base/list.hpp"
#include "base/ring_queue.hpp"
#include "base/settings.hpp"
#include "base/time.hpp"
#include "base/timer_heap.hpp"
#include "link/context_ports.hpp"
#include "link/link.hpp"
#include "link/options.hpp"
#include "link/packet/credentials.hpp"
#include "reliable/carrier.hpp"
#include "wire/packet.hpp"

namespace weft::link::packet {

class PacketChannel;

// The sender of a packet that no channel takes.
class UnknownSender {
 public:
  virtual void reply(ConstBytes packet) = 0;

  wire::Address source;

 protected:
  ~UnknownSender() = default;
};

class ChannelTable {
 public:
  // Marks the time in which the link may call its host.
  class Running {
   public:
    explicit Running(ChannelTable& table) : table_(table) { table_.in_callback = true; }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() { table_.in_callback = false; }

   private:
    ChannelTable& table_;
  };

  ChannelTable(const ChannelTable&) = delete;
  ChannelTable& operator=(const ChannelTable&) = delete;

  Time read_clock() { return now = environment.now(); }

  // Frames are moving, so the link is worth polling.
  virtual void note_traffic() { last_traffic = now; }

  // What to tell a peer in a handshake.
  virtual wire::TransportParameters terms() const = 0;

  // As Link::connect.
  PacketChannel* connect(const wire::Name& peer, const wire::SessionState& state, Duration timeout);

  // The channel that takes this packet, or null.
  PacketChannel* find(const wire::PacketHeader& header) {
    const bool same = last_found_ != nullptr && last_id_ == header.connection;
    return same && header.type != wire::PacketType::kHello ? last_found_ : look_up(header);
  }
  PacketChannel* find(uint64_t id) const;

  // Returns false for a packet that is malformed or foreign.
  bool on_stranger(UnknownSender& stranger, const wire::PacketHeader& header, ConstBytes packet);

  // Tells the host of an abandoned hello that has shown the key: once, though the hello is
  // repeated.
  void report_abandoned(const wire::Hello& hello);

  // Returns whether any frame was sent.
  bool serve_pending();
  void run_timers() {
    if (timers.next() <= now) run_due_timers();
  }

  // Ends every channel, for a fault of this side.
  void fail_all(const std::exception& error);

  size_t channel_count() const { return channels_.size(); }

  Link& link;
  Host& host;
  const Environment environment;
  std::shared_ptr<ContextPorts> context_ports;
  wire::Name name;
  Credentials credentials;
  reliable::Commons commons;
  TimerHeap timers;
  List<PacketChannel> pending;  // those with something to do before the link returns, or next runs
  Time now;                     // as last read
  Time last_traffic{};
  uint64_t polls = 0;
  size_t closing = 0;        // channels
  bool in_callback = false;  // the link is running, and will serve `pending` before it returns

 protected:
  // Throws Error.
  ChannelTable(Link& its_link, Host& its_host, const LinkOptions& options);
  ~ChannelTable();

  // Completes the construction, once the context listens at `bound`.
  void take_name(const wire::Address& bound);

  // For the destructor of a derived class whose channels use its members.
  void destroy_channels();

 private:
  // Spreads ids that a peer chose to collide.
  struct IdHash {
    uint64_t factor;
    size_t operator()(uint64_t id) const { return id * factor >> 32; }
  };

  virtual std::unique_ptr<PacketChannel> make_channel(uint64_t id) = 0;

  // channel_table.cpp
  PacketChannel* look_up(const wire::PacketHeader& header);
  PacketChannel& add(uint64_t id);
  void destroy(PacketChannel& channel);
  void run_due_timers();

  // admission.cpp
  bool on_hello(UnknownSender& stranger, const wire::PacketHeader& header, ConstBytes packet);
  void offer(const wire::Hello& hello, const wire::Address& source, KeyKind key);

  tsl::robin_map<uint64_t, std::unique_ptr<PacketChannel>, IdHash> channels_;
  PacketChannel* last_found_ = nullptr;
  uint64_t last_id_ = 0;
  RingQueue<uint64_t> abandoned_ids_;
};

}  // namespace weft::link::packet
