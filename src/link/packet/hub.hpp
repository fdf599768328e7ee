// The local end of every session of one link that speaks wire/packet.hpp: who it is, and what its
// sessions share. The link moves the packets, and brings them here.
//
// hub.cpp keeps the sessions and runs their timers; admission.cpp answers strangers.
// A packet finds its session by its connection id alone. Sessions are destroyed only while the
// pending list is served, and so never under a call of their own.
#pragma once

#include <tsl/robin_map.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>

#include "base/list.hpp"
#include "base/settings.hpp"
#include "base/time.hpp"
#include "link/link.hpp"
#include "link/packet/credentials.hpp"
#include "link/packet/siblings.hpp"
#include "link/packet/timer_heap.hpp"
#include "reliable/carrier.hpp"
#include "wire/packet.hpp"

namespace weft::link::packet {

class Session;

// The sender of a packet that no session takes.
class Stranger {
 public:
  virtual void reply(ConstBytes packet) = 0;

  wire::Address source;

 protected:
  ~Stranger() = default;
};

class Hub {
 public:
  // Marks the time in which the link may call its host.
  class Running {
   public:
    explicit Running(Hub& hub) : hub_(hub) { hub_.in_callback = true; }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() { hub_.in_callback = false; }

   private:
    Hub& hub_;
  };

  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;

  Time read_clock() { return now = Clock::now(); }

  // Frames are moving, so the link is worth polling.
  virtual void note_traffic() { last_traffic = now; }

  // What to tell a peer in a handshake.
  virtual wire::Terms terms() const = 0;

  // As Link::connect.
  Session* connect(const wire::Name& peer);

  // The session that takes this packet, or null.
  Session* find(const wire::PacketHeader& header) {
    const bool same = last_found_ != nullptr && last_id_ == header.connection;
    return same && header.type != wire::PacketType::kHello ? last_found_ : look_up(header);
  }
  Session* find(uint64_t id) const;

  // Returns false for a packet that is malformed or foreign.
  bool on_stranger(Stranger& stranger, const wire::PacketHeader& header, ConstBytes packet);

  // Returns whether any frame was sent.
  bool serve_pending();
  void run_timers() {
    if (timers.next() <= now) run_due_timers();
  }

  // Ends every session, for a fault of this side.
  void fail_all(const std::exception& error);

  size_t session_count() const { return sessions_.size(); }

  Link& link;
  Host& host;
  std::shared_ptr<Siblings> siblings;
  wire::Name name;
  Credentials credentials;
  reliable::Commons commons;
  TimerHeap timers;
  List<Session> pending;  // those with something to do before the link returns, or next runs
  Time now;               // as last read
  Time last_traffic{};
  uint64_t polls = 0;
  size_t closing = 0;        // sessions
  bool in_callback = false;  // the link is running, and will serve `pending` before it returns

 protected:
  // `shared` is null for a plain endpoint. Throws Error.
  Hub(Link& its_link, Host& its_host, std::shared_ptr<Siblings> shared, uint16_t context,
      const Settings& settings);
  ~Hub();

  // Completes the construction, once the context listens at `bound`.
  void take_name(const wire::Address& bound);

  // For the destructor of a derived class whose sessions use its members.
  void destroy_sessions();

 private:
  // Spreads ids that a peer chose to collide.
  struct IdHash {
    uint64_t factor;
    size_t operator()(uint64_t id) const { return id * factor >> 32; }
  };

  virtual std::unique_ptr<Session> make_session(uint64_t id) = 0;

  // hub.cpp
  Session* look_up(const wire::PacketHeader& header);
  Session& add(uint64_t id);
  void destroy(Session& session);
  void run_due_timers();

  // admission.cpp
  bool on_hello(Stranger& stranger, uint64_t id, ConstBytes packet);
  void offer(const wire::Hello& hello, const wire::Address& source);

  tsl::robin_map<uint64_t, std::unique_ptr<Session>, IdHash> sessions_;
  Session* last_found_ = nullptr;
  uint64_t last_id_ = 0;
};

}  // namespace weft::link::packet
