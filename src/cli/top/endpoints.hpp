// Finds this user's endpoints in this network namespace, and asks each for a snapshot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stats/snapshot.hpp"

namespace weft::cli::top {

struct Rates {
  double transfers_per_second = 0;
  double bytes_per_second = 0;
};

struct PeerView : PeerSnapshot {
  std::optional<size_t> endpoint;  // its index in the list, if it is there
  std::optional<Rates> sending;    // both need an earlier query
  std::optional<Rates> receiving;
};

struct EndpointView {
  enum class State { kRunning, kStopped, kSilent, kOtherVersion };

  std::string host;  // empty for this one, unless hosts are named
  std::string address;
  pid_t process = 0;
  std::string command;
  std::optional<size_t> rank;  // as its launcher told it
  State state = State::kSilent;
  EndpointSnapshot own;  // this and the peers only if it is running
  std::vector<PeerView> peers;

  bool answered() const { return state == State::kRunning; }
};

using Endpoints = std::vector<EndpointView>;

// In the order of rank and process. Peers that have been waited for longest come first.
Endpoints query_local(Duration timeout);

// Sorts in that order, and finds each peer among the endpoints.
void sort_and_link(Endpoints& all);

void add_rates(Endpoints& all, const Endpoints& earlier);

const char* name_of(EndpointView::State state);
const char* name_of(PeerSnapshot::State state);
const char* name_of(PendingOperation::Kind kind);

}  // namespace weft::cli::top
