// Carries out posted work, and writes its completions.
//
// A request passes three steps, each after a random delay: it leaves its queue pair, it arrives,
// and it is acknowledged. Each step looks up its keys, handles and queue pairs anew, so whatever
// a program frees too early shows. A send that has left arrives even if its sender has died.
//
// The delays are drawn when the request is posted, from its queue pair's generator, and count from
// the time when the previous step was due. So the seed alone decides the order within a batch.
#pragma once

#include <string_view>

#include "device/state.hpp"

namespace efa_model {

using weft::Time;

class Network {
 public:
  Port& port(const Gid& gid);
  bool knows(const Gid& gid) const { return ports_.contains(gid); }
  void set_port(Port& port, bool up);
  static void raise(const Port& port, ibv_event_type event);

  // Takes what has been posted since the last call.
  void take_work(QueuePair& pair);

  // Ends a queue pair's work, with flush completions or with none.
  void cancel_work(QueuePair& pair, bool flush);

  // Takes some of the steps that are due. The result is when the next one is.
  Time run();

  void report_misuse(pid_t process, std::string_view text);

  efa_model_counters counters{};
  uint32_t misuses = 0;

 private:
  using Shared = std::shared_ptr<Transfer>;
  using Step = void (Network::*)(const Shared&);

  void schedule(const Shared& transfer, Duration delay, Step step);
  void leave(const Shared& transfer);
  void arrive(const Shared& transfer);
  void acknowledge(const Shared& transfer);
  void finish(const Shared& transfer, Status status);

  void deliver(const Shared& transfer, QueuePair& target);
  void await_receive(const Shared& transfer, QueuePair& target);
  void retry_waiting(QueuePair& pair);
  Status move_part(Transfer& transfer, const QueuePair& target);
  void complete(QueuePair& pair, Completion completion);

  std::map<Gid, Port> ports_;
  std::multimap<Time, std::pair<Shared, Step>> steps_;
  std::vector<std::byte> part_;
};

}  // namespace efa_model
