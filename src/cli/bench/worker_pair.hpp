#pragma once

#include <array>
#include <memory>

#include "cli/bench/options.hpp"

namespace weft::cli::bench {

// A forked initiator, and a target that is forked or on another host.
class WorkerPair {
 public:
  using Bodies = std::array<std::string, 2>;  // the initiator's, then the target's

  explicit WorkerPair(const BenchOptions& options);

  // Sends each worker its request and returns their replies. Throws Unavailable once both have
  // answered, or Error as soon as one has failed, died or run out of time.
  Bodies ask(MessageType kind, const Bodies& requests);
  Bodies ask_both(MessageType kind, const std::string& request = {}) {
    return ask(kind, {request, request});
  }

  // Tells a listener that the run went well.
  void quit();

 private:
  Duration timeout_;
  bool remote_;
  std::array<std::unique_ptr<FramedSocket>, 2> channels_;
};

}  // namespace weft::cli::bench
