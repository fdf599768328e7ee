// The state machine of one connection, whatever carries its packets. handshake.cpp has the opening,
// packet_channel.cpp the closing, and sealing.cpp what encryption adds in between.
//
//   connecting  repeats its hello until it is accepted or refused, or the peer time-out passes
//   open        the derived class does the work
//   closing     the engine has closed it. Close is repeated a few times, until the peer answers. A
//               first dial that gives up data repeats its hello instead, marked as abandoned
//   gone        the table destroys it before the link next returns
//
// `schedule` puts a channel on the link's pending list, and the link then calls `serve`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "base/list.hpp"
#include "base/timer_heap.hpp"
#include "link/link.hpp"
#include "link/packet/protection.hpp"
#include "link/packet/shared.hpp"
#include "reliable/idle_timeout.hpp"
#include "reliable/link_state.hpp"
#include "wire/packet.hpp"

namespace weft::link::packet {

class PacketChannel : public Channel,
                      public Timer,
                      public ListNode<>,
                      protected reliable::PacketIo {
 public:
  virtual ~PacketChannel();

  // A channel starts with dial or open_passive. accept follows the latter if the engine takes it.
  void dial(const wire::Name& peer, const wire::SessionState& session, Duration timeout);
  void open_passive(const wire::Hello& hello, const wire::Address& source, KeyKind key);
  void accept(const wire::SessionState& session);

  // Makes a new channel pass one packet on to another context of this endpoint, and then go.
  void relay(const wire::Address& context, ConstBytes packet);

  uint64_t id() const { return id_; }
  bool is_passive() const { return passive_; }
  bool is_open() const { return state_ == State::kOpen; }
  bool gone() const { return state_ == State::kGone; }

  // Whether it is open to the sender of this hello, who dialled another address then.
  bool has_other_name(const wire::Hello& hello) const {
    return is_open() && peer_ == peer_hash(hello.from, hello.session) &&
           known_as_ != static_cast<uint32_t>(hello.to.hash());
  }

  void close(CloseCause cause, const wire::FinalState& final_state) final;
  void abandon() final { discard(); }
  bool may_be_accepted() const final { return !awaits_cookie(); }
  void on_timer(Time due);

  // Only where the link encrypts. These are as in Protection and tcp::Sealer. A result lasts until
  // the link next seals. Packets of the handshake, and resets, stay as they are.
  ConstBytes seal(ConstBytes packets, uint64_t* chain = nullptr);
  ConstBytes seal_part(ConstBytes announcement, ConstBytes& bytes, uint64_t& chain, Bytes into);
  Bytes unseal(Bytes packet, uint64_t* chain = nullptr);

  // The second leaves for later any pending work that would call the engine.
  virtual void serve() = 0;
  virtual void serve_without_callbacks() {}

  // Ends the channel after an exception, such as for want of memory, has left its state in doubt.
  void fail(const std::exception& error);

  template <class Work>
  void guarded(Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      fail(error);
    }
  }

 protected:
  enum class State : uint8_t { kConnecting, kOpen, kClosing, kGone };

  struct CloseAttempt {
    wire::PathId path = wire::PathId::kFirst;
    uint32_t acknowledged = 0;
    Duration answer_time{};
  };

  PacketChannel(PacketShared& shared, uint64_t id) : shared_(shared), id_(id) {
    ++shared_.live_channels;
  }

  // Packets go to this context of the peer from now on. May throw Error.
  virtual void set_destination(const wire::Address& context) = 0;
  virtual void open(const wire::TransportParameters& parameters, Duration round_trip) = 0;
  virtual void on_open_timer(Time due) = 0;

  // Whether any packet of the open channel has come, which shows that the peer has our Accept.
  virtual bool heard_from_peer() const = 0;

  // The channel stops being open, and the engine is about to take back its memory.
  virtual void stop() = 0;

  virtual CloseAttempt close_attempt(size_t /*tries_so_far*/) const { return {}; }
  virtual void on_peer_load(uint32_t /*load*/) {}
  virtual void on_final_ack(uint32_t /*acknowledged*/) {}

  // Takes a packet that is not for an open channel's traffic. False if the packet is malformed.
  bool receive_control(const wire::PacketHeader& header, ConstBytes packet);

  bool awaits_cookie() const {
    return state_ == State::kConnecting && dial_->hello.cookie.issued == 0;
  }

  // While connecting: whether the peer has answered since this hello of ours was sent.
  bool answered_since(const wire::PacketHeader& hello) const {
    return hello.number != dial_->hello.header.number;
  }

  void send_hello();

  // While opening: how long a peer that had answered took to accept, if it seems overloaded.
  Duration handshake_delay() const;

  // The Accept, until the peer is known to have it.
  std::optional<wire::Accept> pending_accept() const;
  KeyKind key() const { return key_; }
  void trim_protection() { protection().trim(); }
  std::string_view cipher_name() const {
    return protection_ ? crypto::name_of(protection_->cipher()) : "";
  }

  void deliver(ConstBytes frame) final { shared_.host.on_frame(*this, frame); }
  void time_out(Duration timeout);

  // Reports a long stall, once. Call from each timer, after checking the time-out.
  void check_stall(Time last_progress);
  void end(const CloseInfo& close_info);
  void discard();
  void schedule() {
    if (!linked()) shared_.pending.push_back(*this);
  }

  PacketShared& shared_;
  const uint64_t id_;
  State state_ = State::kConnecting;
  bool open_unreported_ = false;  // the engine has yet to hear that the channel is open
  uint32_t first_sequence_ = 0;

 private:
  struct DialState {
    wire::Hello hello;
    reliable::IdleTimeout timeout;
    Time sent;
    Duration wait;
    Duration limit;
    Time first_cookie = kNever;
    uint32_t first_with_key = 0;  // the number of the first hello that showed `key_`
    int refusals = 0;
    reliable::Backoff backoff{};                 // the longest that either side has had
    std::unique_ptr<crypto::Handshake> noise{};  // from the first cookie on
  };

  struct AcceptedState {
    wire::SessionState session;
    wire::NoiseMessage noise{};
  };

  template <class Packet>
  void send(const Packet& packet, wire::PathId path = wire::PathId::kFirst) {
    transmit(path, bytes_of(packet), sizeof packet);
  }

  static uint64_t peer_hash(const wire::Name& peer, const wire::SessionState& session) {
    return session.incarnation + peer.context;
  }

  // packet_channel.cpp
  bool on_close(const wire::PacketHeader& header, ConstBytes packet);
  void send_close();

  // sealing.cpp
  Protection& protection() const;
  void send_reset(wire::PathId path);
  bool is_valid_reset(ConstBytes packet) const;

  // handshake.cpp
  void start_noise(uint16_t listener_cipher);
  void answer_noise(const wire::Hello& hello);
  bool finish_noise(const wire::Accept& accept);
  void hurry_hello();
  void become_open(const wire::TransportParameters& parameters, const wire::Hello& hello);
  void send_abandoned_hello();
  void send_accept();
  bool on_repeated_hello(ConstBytes packet);
  void retry_hello(Time due);
  bool on_handshake_reply(const wire::PacketHeader& header, ConstBytes packet);
  bool on_cookie(ConstBytes packet);
  bool on_accept(ConstBytes packet);
  bool on_refuse(ConstBytes packet);

  uint64_t peer_ = 0;
  bool passive_ = false;  // the peer dialled
  uint8_t closes_sent_ = 0;
  bool stalled_ = false;
  KeyKind key_ = KeyKind::kOwn;
  wire::CloseReason close_reason_{};
  wire::FinalState final_state_;
  uint32_t known_as_ = 0;            // a hash of the name that the peer has for this side
  std::unique_ptr<DialState> dial_;  // null once the channel has been open
  std::unique_ptr<AcceptedState> accepted_state_;  // for repeats, until the peer has the Accept
  std::unique_ptr<Protection> protection_;         // null unless it encrypts, and has been open
};

}  // namespace weft::link::packet
