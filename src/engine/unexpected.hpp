// Messages that came before their receives.
//
// One is offered (its payload is still with the sender), filling, or whole. A whole one outlives
// the connection. The others go with it; if the caller has claimed one, it hears why.
//
// Payloads have a budget. A peer whose message goes over it is throttled: it sends only offers
// until half of the budget is free again. What it had in flight by then is still taken.
#pragma once

#include <memory>

#include "engine/receive.hpp"

namespace weft::engine {

class UnexpectedStore;

class Unexpected final : public Exchange, public Arrived {
 public:
  Unexpected(Peer& sender, UnexpectedStore& store, const Envelope& envelope,
             wire::Token sender_token);
  ~Unexpected() override;

  const Envelope& envelope() const { return envelope_; }

  void on_data(uint64_t offset, ConstBytes bytes) override;
  void on_peer_leaving() override;
  uint64_t borrows_buffer() const override { return holder_ == Holder::kReceive ? FI_RECV : 0; }
  void abort(const Failure& failure) override;

 private:
  friend class UnexpectedStore;

  enum class Stage : uint8_t { kOffered, kFilling, kWhole, kLost };
  enum class Holder : uint8_t { kQueue, kClaim, kReceive, kNobody };

  void start_filling();
  void hand_over();

  UnexpectedStore& store_;
  Envelope envelope_;
  Intake intake_;
  wire::Window window_;
  wire::Token sender_token_;
  uint32_t charged_ = 0;
  Stage stage_ = Stage::kOffered;
  Holder holder_ = Holder::kQueue;
  void* claim_ = nullptr;
  Placement placement_;
  std::unique_ptr<Failure> loss_;
  memory::Scratch payload_;
};

class UnexpectedStore {
 public:
  UnexpectedStore(Commons& commons, Receives& receives) : commons_(commons), receives_(receives) {}
  ~UnexpectedStore();

  // `first` is the start of the payload, or all of it.
  void add_eager(Peer& sender, const Envelope& envelope, wire::Token sender_token,
                 ConstBytes first);
  void add_offer(Peer& sender, const Envelope& envelope, wire::Token sender_token,
                 const wire::Window& window);

  Unexpected* find(bool tagged, const Pattern& pattern) {
    return static_cast<Unexpected*>(queue(tagged).find(pattern));
  }

  const List<Arrived, Arrived>& waiting(bool tagged) { return queue(tagged).all(); }
  size_t count(bool tagged) const { return queues_[tagged ? 1 : 0].size(); }

  // Sets a message aside for the receive that will come with the same context.
  void claim(Unexpected& message, void* context);
  Unexpected* find_claimed(void* context) const;

  // Each of these two is the last that the caller sees of the message.
  void deliver(Unexpected& message, const Placement& placement);
  void discard(Unexpected& message);

  void tend(Time now) { spares_.tend(now); }

 private:
  friend class Unexpected;

  ArrivedQueue& queue(bool tagged) { return queues_[tagged ? 1 : 0]; }
  Unexpected& add(Peer& sender, const Envelope& envelope, wire::Token sender_token);
  void release(Unexpected& message, Unexpected::Holder next);
  void charge(Peer& sender, size_t bytes);
  void refund(size_t bytes);

  Commons& commons_;
  Receives& receives_;
  std::array<ArrivedQueue, 2> queues_;  // untagged, tagged
  List<Arrived, Arrived> claimed_;
  size_t buffered_bytes_ = 0;
  memory::Spares spares_;
  List<Peer, Throttled> throttled_;
};

}  // namespace weft::engine
