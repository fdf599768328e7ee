// Answers the commands of every process, as the kernel driver would, and runs the network.
#pragma once

#include <list>
#include <string>

#include "device/network.hpp"

namespace efa_model {

class Driver {
 public:
  // `variables` holds the defaults for processes that do not set their own.
  Driver(File listener, std::string variables, uint64_t seed)
      : listener_(std::move(listener)), variables_(std::move(variables)), seed_(seed) {}
  ~Driver();

  // Serves until `interrupt` is readable. It sleeps while there is nothing to do.
  void serve(int interrupt);

  const efa_model_counters& counters() const { return network_.counters; }
  uint32_t misuses() const { return network_.misuses; }

 private:
  // One command's surroundings. A handler throws weft::Error to refuse.
  struct Call {
    Client& client;
    File given;
    Reply reply;
    File returned;
  };

  void accept_client();
  bool answer(Client& client);
  void remove(Client& client);

  void handle(Call& call, const Hello& command);
  void handle(Call& call, const OpenDevice& command);
  void handle(Call& call, const QueryPort& command);
  void handle(Call& call, const CreateDomain& command);
  void handle(Call& call, const RegisterRegion& command);
  void handle(Call& call, const DeregisterRegion& command);
  void handle(Call& call, const CreateHandle& command);
  void handle(Call& call, const DestroyHandle& command);
  void handle(Call& call, const CreateCompletionQueue& command);
  void handle(Call& call, const DestroyCompletionQueue& command);
  void handle(Call& call, const CreateQueuePair& command);
  void handle(Call& call, const ModifyQueuePair& command);
  void handle(Call& call, const DestroyQueuePair& command);
  void handle(Call& call, const Doorbell& command);
  void handle(Call& call, const SetPort& command);
  void handle(Call& call, const RaiseEvent& command);
  void handle(Call& call, const ReadCounters& command);
  void handle(Call& call, const Settle& command);
  void handle(Call& call, const ReportMisuse& command);
  void handle(Call& call, const TakeMisuses& command);

  File listener_;
  std::string variables_;
  uint64_t seed_;
  Network network_;
  std::list<Client> clients_;
  uint32_t last_object_ = 0;  // objects and memory keys are never numbered alike
};

}  // namespace efa_model
