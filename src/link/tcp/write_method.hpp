// Chooses how a stream's long writes reach its socket, by what each way costs the two hosts.
//
// The kernel's own copy is usually the cheaper for the sender. Splicing holds the socket's lock for
// less time, and a receiver under the same kernel reads from memory and not from another core's
// cache. Only time spent writing and reading counts, so a program that computes does not sway it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::link::tcp {

enum class WriteMethod : uint8_t {
  kCopy,           // by the kernel
  kSplice,         // from a ring that is filled with non-temporal stores
  kSpliceInPlace,  // from a ring that the cipher writes to
};

// A trial measures the usual method, and then each of the others.
class WriteMethodChooser {
 public:
  explicit WriteMethodChooser(WriteMethod last) : methods_(static_cast<size_t>(last) + 1) {}

  WriteMethod method() const { return static_cast<WriteMethod>((usual_ + tried_) % methods_); }
  bool splices() const { return method() != WriteMethod::kCopy; }
  bool needs_ring() const { return usual_ != 0 || tried_ != 0; }
  bool wants_reports(uint64_t written) const { return needs_ring() || written >= next_trial_; }

  // `written` is the stream's end, here and below.
  void on_written(size_t size, Duration took, uint64_t written);
  void on_received(size_t size) { sample_.received += size; }

  // The peer has read the stream's bytes between these offsets.
  void on_read(uint64_t from, uint64_t to, Duration took, uint64_t written);

  // A trial of splicing has found no ring.
  void put_off_trial(uint64_t written);

 private:
  static constexpr uint64_t kFirstTrialAfter = 64 * kMiB;
  static constexpr double kUnknown = std::numeric_limits<double>::infinity();

  struct Cost {
    void add(uint64_t size, Duration took) { *this = {bytes + size, time + took}; }
    double per_byte() const {
      return static_cast<double>(time.count()) / static_cast<double>(bytes);
    }

    uint64_t bytes = 0;
    Duration time{};
  };

  struct Sample {
    double cost() const;

    Cost writing;
    Cost reading;           // by the peer
    uint64_t received = 0;  // bytes, meanwhile
  };

  std::optional<double> add_sample(double cost);
  void skip_until(uint64_t offset);
  void end_trial(size_t cheapest, uint64_t written);

  Sample sample_;
  std::array<double, 3> samples_{};                            // the last, in nanoseconds a byte
  size_t sample_count_ = 0;                                    // of the present method
  std::array<double, 3> costs_{kUnknown, kUnknown, kUnknown};  // by method, at the last trial
  uint64_t valid_from_ = kFirstTrialAfter;
  uint64_t next_trial_ = kFirstTrialAfter;
  uint64_t between_trials_ = 0;
  const size_t methods_;
  size_t usual_ = 0;
  size_t tried_ = 0;  // how many this trial has measured
};

}  // namespace weft::link::tcp
