// The end of the process, or of libfabric, with objects still open and other threads running.
#pragma once

#include "engine/progress/progress_thread.hpp"

namespace weft::engine {

// Has a domain's endpoints drained at drain_at_exit, for as long as this lives.
class DrainAtExit {
 public:
  DrainAtExit(ProgressThread& thread, Duration linger);
  DrainAtExit(const DrainAtExit&) = delete;
  DrainAtExit& operator=(const DrainAtExit&) = delete;
  ~DrainAtExit();
};

// Keeps drain_at_exit from running during a close. Once it has begun, nothing is freed any more.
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
void drain_at_exit();

// The plug-in stays in memory, so libfabric may take it up again after drain_at_exit.
void resume_after_drain();

}  // namespace weft::engine
