#include "link/udp/carrier_choice.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/median.hpp"

namespace weft::link::udp {
namespace {

constexpr uint64_t kWarmUp = 4 * kMiB;
constexpr uint64_t kFirstWarmUp = 16 * kMiB;  // a new connection has yet to grow its buffers
constexpr uint64_t kSampleBytes = 8 * kMiB;
constexpr Duration kLongestSample = 30ms;
constexpr int kSampleRoundTrips = 16;
constexpr int kSlowSamples = 8;

// The time between trials, as multiples of what one loses and of what one takes.
constexpr int kPerTimeLost = 64;
constexpr int kPerTimeTaken = 24;

// Where the processor limits TCP's direct reads, UDP's further copies seldom win, and a trial that
// says so has more likely met a change in the program or the peer.
constexpr double kBonusAtFullLoad = 2;
constexpr int kRarerAtFullLoad = 16;
constexpr int kSamplesAtFullLoad = 3;  // for which one holds, since a peer that pauses spoils some

// A path is lossy from when this share is retransmitted, until that has fallen to a quarter.
constexpr double kLossy = 0.003;
constexpr double kLossSamples = 16;  // that the share is smoothed over
constexpr double kBonusUnderLoss = 0.5;
constexpr int kRarerUnderLoss = 16;

// A stall takes about half of this, so TCP must work this long between two to be worth keeping.
constexpr Duration kPerInterruption = 50ms;
constexpr Duration kMostWorked = 4 * kPerInterruption;

}  // namespace

void CarrierTrials::add(const Usage& usage, bool mixed, Duration round_trip) {
  if (on_trial_) trial_bytes_ += usage.delivered + usage.received;
  if (mixed) return start_sample(false);
  sample_ = {sample_.delivered + usage.delivered, sample_.retransmitted + usage.retransmitted,
             sample_.busy + usage.busy,           sample_.sending + usage.sending,
             sample_.received + usage.received,   sample_.copying + usage.copying};
  const Duration least = kSampleRoundTrips * round_trip;
  const bool enough = sample_.delivered >= (warm_              ? kSampleBytes
                                            : last_ratio_ != 0 ? kWarmUp
                                                               : kFirstWarmUp);
  if (usage.delivered == 0 || sample_.busy <= (enough ? least : least + kLongestSample)) return;
  track_loss();
  if (uses_tcp()) tcp_worked_ = std::min(tcp_worked_ + sample_.busy, kMostWorked);
  if (!warm_) return start_sample(true);

  // The two directions share the processors, so one alone could gain at the other's cost.
  const double rate = static_cast<double>(sample_.delivered + sample_.received) /
                      static_cast<double>(sample_.busy.count());
  const bool udp_may_be_beaten = uses_tcp() || 4 * sample_.sending >= sample_.busy ||
                                 10 * sample_.retransmitted >= sample_.delivered;
  if (uses_tcp())
    full_load_ =
        2 * sample_.copying >= sample_.busy ? kSamplesAtFullLoad : std::max(full_load_ - 1, 0);
  if (on_trial_) {
    end_trial(rate, udp_may_be_beaten);
    return start_sample(false);
  }
  const int tcp_rarer = lossy_ ? kRarerUnderLoss : 1;
  const int udp_rarer = full_load_ != 0 && !lossy_ ? kRarerAtFullLoad : 1;
  until_trial_ -= std::min(until_trial_, sample_.busy / (tcp_is_faster_ ? udp_rarer : tcp_rarer));
  const double usual = usual_rate();
  rates_ = usual == 0 ? std::array{rate, rate, rate} : std::array{rates_[1], rates_[2], rate};
  if (tcp_is_faster_ && usual_rate() < usual / 4) until_trial_ = 0s;
  // A slow sample may be of one bad moment, such as the start of an incast.
  beatable_samples_ = udp_may_be_beaten ? std::min(beatable_samples_ + 1, kSlowSamples) : 0;
  on_trial_ = until_trial_ == 0s && beatable_samples_ >= (enough || uses_tcp() ? 1 : kSlowSamples);
  trial_bytes_ = 0;
  start_sample(!on_trial_);
}

// One burst of retransmissions does not make a path lossy, so each sample is bounded.
void CarrierTrials::track_loss() {
  const double share =
      static_cast<double>(sample_.retransmitted) / static_cast<double>(sample_.delivered);
  loss_ += (std::min(share, 8 * kLossy) - loss_) / kLossSamples;
  if (!lossy_ && loss_ >= kLossy && tcp_is_faster_) until_trial_ = 0s;
  lossy_ = loss_ >= (lossy_ ? kLossy / 4 : kLossy);
}

double CarrierTrials::bonus() const {
  if (lossy_) return kBonusUnderLoss;
  return full_load_ != 0 ? kBonusAtFullLoad : tcp_bonus_;
}

// A median, since a peer that pauses spoils a sample.
double CarrierTrials::usual_rate() const {
  return median(rates_);
}

// For the same reason, one trial alone neither changes a close choice nor puts the next trial off.
// Trials are kept as ratios, since the program may have gone on to other traffic between two.
void CarrierTrials::end_trial(double rate, bool udp_may_be_beaten) {
  const double usual = usual_rate();
  const double ratio = rate / usual;
  const double before = last_ratio_ == 0 ? 1 : last_ratio_;
  const double mean = (ratio + before) / 2;
  const bool udp_wins = mean > 1.5 * bonus() || std::min(ratio, before) > bonus();
  const bool tcp_wins = udp_may_be_beaten && (tcp_is_faster_ ? !udp_wins : bonus() * mean > 1);
  const bool changes = std::exchange(tcp_is_faster_, tcp_wins) != tcp_wins;
  on_trial_ = false;
  // The first trial comes early, and often meets the pause behind a program's warm-up.
  if (last_ratio_ == 0 && !changes && udp_may_be_beaten && !lossy_) {
    last_ratio_ = 1;
    return;
  }
  last_ratio_ = changes ? 1 / ratio : ratio;
  if (changes) rates_.fill(rate);
  const auto bytes = static_cast<double>(trial_bytes_);
  const double lost = changes ? 0 : (bytes / std::max(ratio, before) - bytes) / usual;
  until_trial_ =
      Duration(std::llround(std::max(kPerTimeLost * lost, kPerTimeTaken * bytes / usual_rate())));
}

void CarrierTrials::join_trial(const CarrierTrials& other) {
  if (!other.on_trial_ || !other.uses_tcp() || usual_rate() != 0 || until_trial_ != 0s) return;
  rates_ = other.rates_;
  on_trial_ = true;
  trial_bytes_ = 0;
  start_sample(false);
}

void CarrierTrials::on_tcp_failed(Duration lost) {
  if (!uses_tcp()) return;
  if (tcp_is_faster_) rates_ = {};
  last_ratio_ = 0;
  tcp_worked_ = 0s;
  tcp_is_faster_ = on_trial_ = false;
  until_trial_ = kPerTimeLost * lost;
  start_sample(false);
}

void CarrierTrials::on_tcp_interrupted(Duration lost) {
  if (tcp_worked_ < kPerInterruption) return on_tcp_failed(lost);
  tcp_worked_ -= kPerInterruption;
}

void CarrierTrials::start_sample(bool warm) {
  sample_ = {};
  warm_ = warm;
}

void CarrierChoice::on_batch(Duration sending, Time now) {
  if (!timing()) updated_ = now;
  bulk_ = true;
  sending_ += sending;
}

void CarrierChoice::on_tcp_failed(Duration lost) {
  reads_.on_tcp_failed(lost);
  frames_.on_tcp_failed(lost);
}

void CarrierChoice::on_tcp_interrupted(Duration lost) {
  reads_.on_tcp_interrupted(lost);
  frames_.on_tcp_interrupted(lost);
}

void CarrierChoice::update(const Totals& totals, Time now) {
  const uint64_t as_frames = totals.delivered - totals_.delivered;
  if (timing()) {
    CarrierTrials& trials = in_reads() ? reads_ : frames_;
    const bool mixed =
        trials.uses_tcp() ? !totals.stream_open || unexposed_ != 0 : totals_.reads_under_way;
    trials.add({(bulk_ ? as_frames : 0) + read_,
                totals.retransmitted - totals_.retransmitted + retransmitted_,
                std::max<Duration>(now - updated_, 0s), sending_,
                totals.received - totals_.received + received_, copying_},
               mixed, totals.round_trip);
    reads_.join_trial(frames_);
  }
  unexposed_ -= std::min(unexposed_, as_frames);
  read_ = received_ = retransmitted_ = 0;
  sending_ = copying_ = 0s;
  bulk_ &= totals.frames_under_way;
  totals_ = totals;
  updated_ = now;
}

}  // namespace weft::link::udp
