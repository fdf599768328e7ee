// Measures one direction of a path with plain datagrams that IP may not fragment.
//
// The far side counts what arrives and reports it over the control connection, so the result does
// not depend on the way back. It also echoes each probe, for the round trip. Each direction has
// sockets of its own: a firewall that lets only replies in must not pass for an open one.
#pragma once

#include <rdma/fabric.h>

#include "cli/doctor/control_connection.hpp"

namespace weft::cli::doctor {

struct ProbeResult {
  uint64_t sent = 0;         // to count losses
  uint64_t arrived = 0;      // of those
  uint64_t largest = 0;      // payload that arrived; zero if none did
  Duration round_trip{};     // the median; zero if no echo came
  FixedString<128> refusal;  // why this host would not send, if so

  bool reaches() const { return largest != 0; }
};

// Each side calls one of these, and both get the result. `entry` is for FI_EP_DGRAM.
// No probe is longer than `most`.
ProbeResult send_probes(ControlConnection& connection, const fi_info& entry, size_t most);
ProbeResult echo_probes(ControlConnection& connection, const fi_info& entry);

}  // namespace weft::cli::doctor
