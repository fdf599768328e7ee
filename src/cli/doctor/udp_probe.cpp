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
struct Probe {
  uint64_t token;
  Time sent;
  uint64_t counts;  // 1 if it counts toward the losses
};

struct Tally {
  uint64_t counted = 0;
  uint64_t largest = 0;
};

std::optional<Probe> probe_in(const std::string& datagram, uint64_t token) {
  if (datagram.size() < sizeof(Probe)) return std::nullopt;
  const auto probe = load<Probe>(datagram.data());
  return probe.token == token ? std::optional(probe) : std::nullopt;
}

class Prober {
 public:
  Prober(Dialogue& dialogue, const fi_info& entry) : dialogue_(dialogue), endpoint_(entry) {
    endpoint_.connect(dialogue.trade(endpoint_.address()).body);
    dialogue.say(body_of(token_));
  }

  Sounding run(size_t most) {
    if (passes(sizeof(Probe), kFirstTries, kFirstWait)) {
      count_losses();
      result_.largest = find_largest(most);
    }
    return result_;
  }

 private:
  void await_echo(Time sent, Time deadline) {
    while (const std::optional<std::string> datagram = endpoint_.receive(deadline)) {
      const std::optional<Probe> echo = probe_in(*datagram, token_);
      if (echo && echo->counts != 0) round_trips_.push_back(Clock::now() - echo->sent);
      if ((echo && echo->sent == sent) || Clock::now() >= deadline) return;
    }
  }

  void probe(size_t size, bool counts, Duration wait) {
    const Time now = Clock::now();
    std::string datagram = body_of(Probe{token_, now, counts ? 1U : 0U});
    datagram.resize(size);
    try {
      endpoint_.send(datagram, dialogue_.deadline());
    } catch (const Error& error) {
      result_.refusal = std::string(error.what());
      return;
    }
    await_echo(now, now + wait);
  }

  Tally tally() { return dialogue_.trade("").as<Tally>(); }

  bool passes(size_t size, int tries, Duration wait) {
    for (; tries != 0; --tries) {
      probe(size, /*counts=*/false, wait);
      if (tally().largest >= size) return true;
    }
    return false;
  }

  void count_losses() {
    const Time end = Clock::now() + kLongestCount;
    for (int batch = 0; batch < kBatches && Clock::now() < end; ++batch) {
      for (int i = 0; i < kBatchSize; ++i) probe(sizeof(Probe), /*counts=*/true, kBatchWait);
      result_.sent += kBatchSize;
      result_.arrived = tally().counted;
    }
    if (result_.arrived < result_.sent || round_trips_.empty()) {
      await_echo(Time(), Clock::now() + kStragglerWait);
      result_.arrived = tally().counted;
    }
    result_.arrived = std::min(result_.arrived, result_.sent);  // a network may duplicate
    std::ranges::sort(round_trips_);
    if (!round_trips_.empty()) result_.round_trip = round_trips_[round_trips_.size() / 2];
  }

  size_t find_largest(size_t most) {
    size_t fits = sizeof(Probe);
    size_t too_long = most + 1;
    for (size_t size = most; fits + 1 < too_long; size = (fits + too_long) / 2) {
      (passes(size, kSizeTries, kSizeWait) ? fits : too_long) = size;
    }
    return std::clamp<size_t>(tally().largest, fits,
                              std::max(most, fits));  // a probe may have been late
  }

  Dialogue& dialogue_;
  Endpoint endpoint_;
  const uint64_t token_ = random_u64();
  std::vector<Duration> round_trips_;
  Sounding result_;
};

void echo(Endpoint& endpoint, const Probe& probe, Time deadline) {
  try {
    endpoint.send(body_of(probe), deadline);
  } catch (const Error&) {
    return;  // The probes in the other direction report the cause.
  }
}

}  // namespace

Sounding sound(Dialogue& dialogue, const fi_info& entry, size_t most) {
  const Sounding result = Prober(dialogue, entry).run(most);
  dialogue.say(body_of(result));
  return result;
}

Sounding be_sounded(Dialogue& dialogue, const fi_info& entry) {
  Endpoint endpoint(entry);
  endpoint.connect(dialogue.trade(endpoint.address()).body);
  const auto token = dialogue.hear().as<uint64_t>();
  Tally tally;
  for (Time deadline = dialogue.deadline();;) {
    // Look for a question first, so that the answer counts every probe that came before it.
    const bool asked = dialogue.has_news() || Clock::now() >= deadline;
    while (const auto datagram = endpoint.receive(Clock::now() + (asked ? 0ms : 1ms))) {
      if (const std::optional<Probe> probe = probe_in(*datagram, token)) {
        tally = {tally.counted + probe->counts,
                 std::max<uint64_t>(tally.largest, datagram->size())};
        echo(endpoint, *probe, deadline);
      }
      if (Clock::now() >= deadline) break;
    }
    if (!asked) continue;
    const Frame question = dialogue.hear(deadline);
    if (!question.body.empty()) return question.as<Sounding>();
    dialogue.say(body_of(tally));
    deadline = dialogue.deadline();
  }
}

}  // namespace weft::cli::doctor
