// Reports one worker's statistics: to `weft top` on request, and at its close under FI_WEFT_STATS.
//
// The socket is in the worker's poller, so whoever progresses the worker answers, under its lock.
#pragma once

#include "base/poller.hpp"
#include "engine/msg/inbox.hpp"
#include "links/factory.hpp"
#include "stats/snapshot.hpp"

namespace weft::engine {

class StatsServer final : private Watcher {
 public:
  StatsServer(WorkerState& shared, PeerTable& peers, Inbox& inbox, const links::LinkList& links,
              Poller& poller)
      : shared_(shared), peers_(peers), inbox_(inbox), links_(links), poller_(poller) {}

  // A failure to listen is only logged.
  void start(const wire::Name& name);

  // Before the links close.
  void finish();

 private:
  void listen();
  void stop_listening();
  void on_ready(uint32_t events) override;
  Snapshot take_snapshot();
  CacheStats cache_stats() const;
  void print_summary();

  WorkerState& shared_;
  PeerTable& peers_;
  Inbox& inbox_;
  const links::LinkList& links_;
  Poller& poller_;
  wire::Name name_;
  Time started_;
  Descriptor listener_;
};

}  // namespace weft::engine
