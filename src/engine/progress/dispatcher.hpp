#pragma once

#include <functional>

#include "engine/msg/inbox.hpp"
#include "engine/peers/loss_report.hpp"
#include "engine/rma/target.hpp"

namespace weft::engine {

// Puts a peer's frames in order, and routes each by its opcode.
class Dispatcher {
 public:
  using OnNotice = std::function<void(Peer&, ConstBytes)>;

  Dispatcher(WorkerState& shared, Inbox& inbox, RmaTarget& target, LossReporter& losses,
             OnNotice on_notice)
      : shared_(shared),
        inbox_(inbox),
        target_(target),
        losses_(losses),
        on_notice_(std::move(on_notice)) {}

  // Throws wire::Violation.
  void on_frame(Peer& peer, ConstBytes frame);

  void on_copied(Peer& peer, wire::Token token, bool done);

  Sequencer::Spares& spares() { return spares_; }

 private:
  [[gnu::noinline]] void apply_in_turn(Peer& peer, wire::FrameHeader header, ConstBytes frame);
  [[gnu::noinline]] void apply(Peer& peer, wire::Opcode opcode, ConstBytes frame);
  void apply_control(Peer& peer, const wire::ControlFrame& frame);
  void on_peer_closing(Peer& peer, bool payload_cut_short);
  Transfer* find_transfer(const Peer& peer, wire::Token token) const;

  WorkerState& shared_;
  Inbox& inbox_;
  RmaTarget& target_;
  LossReporter& losses_;
  OnNotice on_notice_;
  Sequencer::Spares spares_;
};

}  // namespace weft::engine
