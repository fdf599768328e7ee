// Chooses between UDP and TCP for one channel's large transfers, by timing both at the sender.
//
// Which is faster depends on what the NICs offload, on the processors and on loss. TCP is tried
// only while the hosts limit UDP, or the network drops much of it. Where the network is the limit,
// TCP could be faster only by filling queues and pushing other senders aside.
//
// Under loss TCP runs fast between stalls that most samples miss, so there it must win by far.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::link::udp {

// Samples of one carrier, and now and then a trial of the other.
class CarrierTrials {
 public:
  struct Usage {
    uint64_t delivered = 0;  // bytes
    uint64_t retransmitted = 0;
    Duration busy{};        // with data under way
    Duration sending{};     // in the system calls that sent it by UDP
    uint64_t received = 0;  // meanwhile, from the peer
    Duration copying{};     // in the system calls that served or made direct reads
  };

  // TCP counts as faster unless UDP beats it by this factor.
  explicit CarrierTrials(double tcp_bonus = 1) : tcp_bonus_(tcp_bonus) {}

  bool tcp_is_faster() const { return tcp_is_faster_; }
  bool uses_tcp() const { return tcp_is_faster_ != on_trial_; }

  // With `mixed`, the other carrier still has a part in this usage, so a sample starts after it.
  void add(const Usage& usage, bool mixed, Duration round_trip);

  // With no sample of its own yet, it tries TCP when the other does. Large payloads that were
  // offered before the timing began count as frames, and may last for many samples.
  void join_trial(const CarrierTrials& other);

  // TCP did not connect, which has cost this long.
  void on_tcp_failed(Duration lost);

  // A stream has ended amid a transfer. That is a failure unless TCP has worked for long before.
  void on_tcp_interrupted(Duration lost);

 private:
  double usual_rate() const;
  void track_loss();
  double bonus() const;
  void end_trial(double rate, bool udp_may_be_beaten);
  void start_sample(bool warm);

  double tcp_bonus_;
  Usage sample_;
  uint64_t trial_bytes_ = 0;
  std::array<double, 3> rates_{};  // the last of the faster carrier, in bytes a nanosecond
  double last_ratio_ = 0;          // of a trial to the usual rate
  double loss_ = 0;                // the share that either carrier retransmits, smoothed
  Duration until_trial_{};
  Duration tcp_worked_{};     // less what its interruptions have cost
  int beatable_samples_ = 0;  // in a row
  int full_load_ = 0;         // not 0 if copying lately took half of TCP's time
  bool tcp_is_faster_ = false;
  bool on_trial_ = false;
  bool warm_ = true;
  bool lossy_ = false;
};

// Payloads that the sink may read directly cost TCP two copies, and frames cost it four. So the two
// are timed apart.
class CarrierChoice {
 public:
  struct Totals {
    uint64_t delivered;
    uint64_t received;  // as frames
    uint64_t retransmitted;
    bool frames_under_way;
    bool reads_under_way;
    bool stream_open;
    Duration round_trip;
  };

  explicit CarrierChoice(const Totals& totals) : totals_(totals) {}

  bool reads_use_tcp() const { return reads_.uses_tcp(); }
  bool frames_use_tcp() const { return (in_reads() ? reads_ : frames_).uses_tcp(); }
  bool tcp_is_faster() const { return reads_.tcp_is_faster() || frames_.tcp_is_faster(); }
  bool timing() const { return bulk_ || totals_.reads_under_way; }

  // A long batch has left, in a system call of this length if by UDP.
  void on_batch(Duration sending, Time now);

  // A payload that could have been read will be sent as frames.
  // The engine asks again while it waits for room, so the sum is only a bound.
  void on_not_exposed(size_t size) { unexposed_ = std::min(unexposed_ + size, kMostUnexposed); }

  // Payloads go in about the order asked, so those that were not exposed have gone too.
  void on_read(size_t size) {
    read_ += size;
    unexposed_ = 0;
  }
  void on_part_received(size_t size) { received_ += size; }
  void on_tcp_retransmitted(uint64_t size) { retransmitted_ += size; }
  void on_copying(Duration time) { copying_ += time; }
  void on_tcp_failed(Duration lost);
  void on_tcp_interrupted(Duration lost);

  void update(const Totals& totals, Time now);

 private:
  static constexpr uint64_t kMostUnexposed = 32 * kMiB;

  bool in_reads() const { return unexposed_ != 0 || read_ != 0 || totals_.reads_under_way; }

  // The sender's timing does not see UDP's headers, nor what its two further copies take from the
  // traffic in the other direction and from the program.
  CarrierTrials reads_{1.3};
  CarrierTrials frames_;
  Totals totals_;
  Time updated_{};
  Duration sending_{};
  Duration copying_{};
  uint64_t unexposed_ = 0;      // bytes that are not delivered yet
  uint64_t read_ = 0;           // bytes since the last update
  uint64_t received_ = 0;       // likewise, by direct reads
  uint64_t retransmitted_ = 0;  // likewise, by TCP
  bool bulk_ = false;           // long batches are under way
};

}  // namespace weft::link::udp
