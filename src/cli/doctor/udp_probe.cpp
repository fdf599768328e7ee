#include "cli/doctor/udp_probe.hpp"

#include <algorithm>
#include <vector>

#include "base/random.hpp"
#include "cli/doctor/endpoint.hpp"

namespace weft::cli::doctor {
namespace {

// Longer in all than ARP takes to ask a second time.
constexpr int kFirstTries = 15;
constexpr Duration kFirstWait = 100ms;

// A batch fits any socket buffer, so a slow reader is not taken for loss.
constexpr int kBatches = 20;
constexpr int kBatchSize = 50;
constexpr Duration kBatchWait = 1ms;
constexpr Duration kLongestCount = 2s;
constexpr Duration kStragglerWait = 100ms;

constexpr int kSizeTries = 6;
constexpr Duration kSizeWait = 15ms;

// The start of a probe, and all of its echo.
struct ProbePacket {
  uint64_t token;
  Time sent;
  uint64_t counts;  // 1 if it counts toward the losses
};

struct ProbeCounts {
  uint64_t counted = 0;
  uint64_t largest = 0;
};

std::optional<ProbePacket> probe_in(const std::string& datagram, uint64_t token) {
  if (datagram.size() < sizeof(ProbePacket)) return std::nullopt;
  const auto probe = load<ProbePacket>(datagram.data());
  return probe.token == token ? std::optional(probe) : std::nullopt;
}

class Prober {
 public:
  Prober(ControlConnection& connection, const fi_info& entry)
      : connection_(connection), endpoint_(entry) {
    endpoint_.connect(connection.exchange(endpoint_.address()).body);
    connection.send(body_of(token_));
  }

  ProbeResult run(size_t most) {
    if (passes(sizeof(ProbePacket), kFirstTries, kFirstWait)) {
      count_losses();
      result_.largest = find_largest(most);
    }
    return result_;
  }

 private:
  void await_echo(Time sent, Time deadline) {
    while (const std::optional<std::string> datagram = endpoint_.receive(deadline)) {
      const std::optional<ProbePacket> echo = probe_in(*datagram, token_);
      if (echo && echo->counts != 0) round_trips_.push_back(Clock::now() - echo->sent);
      if ((echo && echo->sent == sent) || Clock::now() >= deadline) return;
    }
  }

  void probe(size_t size, bool counts, Duration wait) {
    const Time now = Clock::now();
    std::string datagram = body_of(ProbePacket{token_, now, counts ? 1U : 0U});
    datagram.resize(size);
    try {
      endpoint_.send(datagram, connection_.deadline());
    } catch (const Error& error) {
      result_.refusal = std::string(error.what());
      return;
    }
    await_echo(now, now + wait);
  }

  ProbeCounts totals() { return connection_.exchange("").as<ProbeCounts>(); }

  bool passes(size_t size, int tries, Duration wait) {
    for (; tries != 0; --tries) {
      probe(size, /*counts=*/false, wait);
      if (totals().largest >= size) return true;
    }
    return false;
  }

  void count_losses() {
    const Time end = Clock::now() + kLongestCount;
    for (int batch = 0; batch < kBatches && Clock::now() < end; ++batch) {
      for (int i = 0; i < kBatchSize; ++i) probe(sizeof(ProbePacket), /*counts=*/true, kBatchWait);
      result_.sent += kBatchSize;
      result_.arrived = totals().counted;
    }
    if (result_.arrived < result_.sent || round_trips_.empty()) {
      await_echo(Time(), Clock::now() + kStragglerWait);
      result_.arrived = totals().counted;
    }
    result_.arrived = std::min(result_.arrived, result_.sent);  // a network may duplicate
    std::ranges::sort(round_trips_);
    if (!round_trips_.empty()) result_.round_trip = round_trips_[round_trips_.size() / 2];
  }

  size_t find_largest(size_t most) {
    size_t fits = sizeof(ProbePacket);
    size_t too_long = most + 1;
    for (size_t size = most; fits + 1 < too_long; size = (fits + too_long) / 2) {
      (passes(size, kSizeTries, kSizeWait) ? fits : too_long) = size;
    }
    return std::clamp<size_t>(totals().largest, fits,
                              std::max(most, fits));  // a probe may have been late
  }

  ControlConnection& connection_;
  ProbeEndpoint endpoint_;
  const uint64_t token_ = random_u64();
  std::vector<Duration> round_trips_;
  ProbeResult result_;
};

void echo(ProbeEndpoint& endpoint, const ProbePacket& probe, Time deadline) {
  try {
    endpoint.send(body_of(probe), deadline);
  } catch (const Error&) {
    return;  // The probes in the other direction report the cause.
  }
}

}  // namespace

ProbeResult send_probes(ControlConnection& connection, const fi_info& entry, size_t most) {
  const ProbeResult result = Prober(connection, entry).run(most);
  connection.send(body_of(result));
  return result;
}

ProbeResult echo_probes(ControlConnection& connection, const fi_info& entry) {
  ProbeEndpoint endpoint(entry);
  endpoint.connect(connection.exchange(endpoint.address()).body);
  const auto token = connection.receive().as<uint64_t>();
  ProbeCounts totals;
  for (Time deadline = connection.deadline();;) {
    // Look for a question first, so that the answer counts every probe that came before it.
    const bool asked = connection.readable() || Clock::now() >= deadline;
    while (const auto datagram = endpoint.receive(Clock::now() + (asked ? 0ms : 1ms))) {
      if (const std::optional<ProbePacket> probe = probe_in(*datagram, token)) {
        totals = {totals.counted + probe->counts,
                  std::max<uint64_t>(totals.largest, datagram->size())};
        echo(endpoint, *probe, deadline);
      }
      if (Clock::now() >= deadline) break;
    }
    if (!asked) continue;
    const Frame question = connection.receive(deadline);
    if (!question.body.empty()) return question.as<ProbeResult>();
    connection.send(body_of(totals));
    deadline = connection.deadline();
  }
}

}  // namespace weft::cli::doctor
