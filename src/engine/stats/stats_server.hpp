// Tells how one worker is doing: to `weft top` on request, and at its close under FI_WEFT_STATS.
//
// Its socket is in the worker's poller, so whoever progresses the worker answers, inside the gate.
// That is the helper thread when the caller is away or stuck.
#pragma once

#include "base/poller.hpp"
#include "engine/msg/inbox.hpp"
#include "links/factory.hpp"
#include "stats/snapshot.hpp"

namespace weft::engine {

class Observer final : private Watcher {
 public:
  Observer(Commons& commons, Directory& directory, Inbox& inbox, const links::LinkList& links,
           Poller& poller)
      : commons_(commons), directory_(directory), inbox_(inbox), links_(links), poller_(poller) {}

  // The worker goes on without it if it cannot listen.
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

  Commons& commons_;
  Directory& directory_;
  Inbox& inbox_;
  const links::LinkList& links_;
  Poller& poller_;
  wire::Name name_;
  Time started_;
  Descriptor listener_;
};

}  // namespace weft::engine
