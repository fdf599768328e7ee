// Reports lost peers and lost data, to the caller and the user.
#pragma once

#include <optional>
#include <string_view>

#include <functional>
#include "engine/core/peer.hpp"

namespace weft::engine {

using link::CloseCause;
using link::CloseInfo;

Failure failure_of(const Peer& peer, const CloseInfo& info) noexcept;

class LossReporter {
 public:
  using FailReceives = std::function<void(Peer& source, const Failure&)>;

  LossReporter(WorkerState& shared, FailReceives fail_receives)
      : shared_(shared), fail_receives_(std::move(fail_receives)) {}

  // Sends that had completed are lost. They have no context any more, so one entry stands for all.
  void report_completed_sends(const Failure& failure) noexcept;

  // The peer has given up data that it had accepted for us.
  void report_inbound(Peer& peer) noexcept;

  // Prints a line on standard error if data was lost, or under `weft run`. Returns whether it did.
  bool print(const Peer& peer, const CloseInfo& info, bool data_lost,
             bool anything_failed) noexcept;

  // Prints only in the ranks of an MPI job, which go on waiting.
  void print_stall(const Peer& peer, std::string_view trouble,
                   std::string_view advice) const noexcept;

  // The first loss since the endpoint began to close, when no queue is bound to it any more.
  const std::optional<Failure>& loss_at_close() const { return loss_at_close_; }

  // For a caller that tells the user of losses itself.
  void set_quiet(bool quiet) { quiet_ = quiet; }

 private:
  WorkerState& shared_;
  FailReceives fail_receives_;
  bool quiet_ = false;
  std::optional<Failure> loss_at_close_;
};

}  // namespace weft::engine
