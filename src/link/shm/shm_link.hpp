// Shared memory, for peers of the same user in the same network namespace.
//
// A poll visits the channels that had traffic lately, and one word, the doorbell, for all the rest.
#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <memory>

#include "base/settings.hpp"
#include "link/shm/connection.hpp"

namespace weft::link::shm {

class ShmLink final : public Link, private Watcher {
 public:
  // `reservation`, if any, is a socket that keeps the name's port from being given to another.
  // With `has_fallback`, a network link takes the peers for which descriptors are short.
  // Throws Error.
  ShmLink(Host& host, const wire::Name& name, const Settings& settings, Descriptor reservation = {},
          bool has_fallback = false);

  Channel* connect(const wire::Name& peer, const wire::SessionState& state,
                   Duration timeout) override;
  bool poll() override;
  void run_timers(Time now) override;
  Time prepare_to_sleep(Time now) override;

 private:
  void on_ready(uint32_t events) override;
  void refuse_without_descriptor();

  template <class... Args>
  ShmConnection& add_connection(Args&&... args);

  void activate(ShmChannel& channel);
  void park(ShmChannel& channel, Time now);
  void activate_readable(unsigned bit);
  void on_doorbell();
  bool unblock_writers();
  void check_peers(Time now);

  ShmShared shared_;
  List<ShmChannel, PollTag> active_;
  std::array<List<ShmChannel, PollTag>, kDoorbellBits> parked_;
  List<ShmChannel, RecheckTag> recheck_;  // parked lately, soonest recheck first
  unsigned next_bit_ = 0;
  unsigned next_sweep_ = 0;
  bool asleep_ = false;

  const bool has_fallback_;
  const Duration check_interval_;
  Time next_check_;  // kNever if a stopped peer is neither reported nor given up
  ControlShared control_;
  Descriptor reservation_;
  Descriptor listener_;
  Descriptor spare_;  // closed to refuse a dialler when descriptors run out
  tsl::robin_pg_map<const ShmConnection*, std::unique_ptr<ShmConnection>> connections_;
};

}  // namespace weft::link::shm
