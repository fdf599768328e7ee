// Whole engines on two simulated hosts. Nothing here sleeps or reads a real clock, and everything
// random comes from the simulation's seed.
#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>

#include "engine/worker.hpp"
#include "reliable/simulator.hpp"
#include "session/simulated_link.hpp"

namespace weft::test {

class World;

// A completion queue's entry.
struct Entry : engine::Completion {
  Time at;
  int error = 0;
  std::string text;

  uintptr_t id() const { return reinterpret_cast<uintptr_t>(context); }
  bool inbound() const { return (flags & FI_RECV) != 0; }
};

// One incarnation of the endpoint on a host. It has one peer: the endpoint on the other host.
class Process {
 public:
  static constexpr size_t kRegionSize = 100 * kKiB;

  Process(World& world, size_t host, const Settings& settings);

  // A message's tag is its number, from which its bytes follow. With FI_COMPLETION among the flags,
  // its id is the number too. False if the call must be tried again.
  bool send(uint64_t number, size_t size, uint64_t flags);
  bool inject(uint64_t number) { return send(number, 8, FI_INJECT); }
  void receive(uintptr_t id, bool directed = false);
  bool read(uintptr_t id, size_t size);

  void remove_peers_address() { table_.remove(0); }

  void stop() { stopped_ = true; }
  void resume();
  void close(link::CloseCause cause = link::CloseCause::kClosed);
  void kill() { worker_.reset(); }

  bool alive() const { return worker_.has_value(); }
  bool usable() const { return alive() && !stopped_ && !closing_; }
  bool connected() { return worker_->peers().find(fi_addr_t{0})->connected(); }

  std::vector<uint64_t> received_numbers() const;
  std::vector<Entry> failures() const;

  std::vector<Entry> entries;
  std::function<void(const Entry&)> on_entry;
  std::optional<engine::Failure> loss_at_close;

 private:
  friend World;

  void wake_at(Time time);
  void run();
  void take_entries();

  World& world_;
  bool stopped_ = false;
  bool closing_ = false;
  Time timer_ = kNever;
  std::deque<SimulatedLink::Arrival> socket_;
  std::map<uintptr_t, std::vector<std::byte>> rooms_;  // of receives and reads
  engine::RmaRegion region_;
  engine::RegionTable regions_;
  engine::AddressTable table_;
  engine::CompletionStream stream_;
  std::optional<engine::Worker> worker_;
};

class World {
 public:
  explicit World(uint64_t seed);

  // On a host whose last process has ended.
  Process& start(size_t host, const Settings& settings = Settings::defaults());

  // Nothing passes in either direction, for that long.
  void cut_for(Duration duration);

  // A firewall on that host answers every packet with an ICMP error, for that long.
  void reject_for(size_t host, Duration duration);

  // That host gets a Reset for its channel, as from an endpoint that took over a NAT's mapping.
  void stray_reset(size_t host);

  Time now() const { return network.now(); }

  Network network;
  std::array<Cable*, 2> toward;                   // by host
  std::array<bool, 2> admits_hellos{true, true};  // as a host behind NAT does not

 private:
  friend Process;

  struct Host {
    Process* process = nullptr;
    Time rejects_until{};
    Time icmp_empty_at{};  // when its allowance of ICMP errors was, or would have been, used up
  };

  static wire::Address address_of(size_t host);
  void carry(size_t from, ConstBytes packet, bool bounced);
  void arrive(size_t host, const std::vector<std::byte>& packet, bool bounced);

  std::array<Host, 2> hosts_;
  std::list<Process> processes_;
  uint64_t connection_ = 0;  // of the last packet
};

// What a rank of an MPI job under `weft run` has.
Settings rank_settings();

}  // namespace weft::test
