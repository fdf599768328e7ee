// The end of the process, or of libfabric, with objects still open and other threads running.
#pragma once

#include "base/time.hpp"

namespace weft::engine {
class Helper;
}

namespace weft::provider {

// Has a domain's endpoints drained at shut_down, for as long as this lives.
class ExitWatch {
 public:
  ExitWatch(engine::Helper& helper, Duration linger);
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch();
};

// Keeps shut_down from running during a close. Once it has begun, nothing is freed any more.
class ClosePermit {
 public:
  ClosePermit();
  ClosePermit(const ClosePermit&) = delete;
  ClosePermit& operator=(const ClosePermit&) = delete;
  ~ClosePermit();

  bool granted() const { return granted_; }

 private:
  bool granted_;
};

// Called when libfabric unloads the plug-in. Drains every open endpoint, for a bounded time.
void shut_down();

// The plug-in stays in memory, so libfabric may take it up again after shut_down.
void resume();

}  // namespace weft::provider
