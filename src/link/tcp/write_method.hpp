// Chooses how a stream's long writes reach its socket, by what each way costs the two hosts.
//
// The kernel's own copy is usually the cheaper for the sender. Splicing holds the socket's lock for
// less time, and a receiver under the same kernel reads from memory and not from another core's
// cache. Only time spent writing and reading counts, so a program that computes does not sway it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace weft::link::tcp {

class WriteMethodChooser {
 public:
  bool splices() const { return splicing_is_cheaper_ != on_trial_; }
  bool needs_ring() const { return splicing_is_cheaper_ || on_trial_; }
  bool wants_reports(uint64_t written) const { return needs_ring() || written >= next_trial_; }

  void on_written(size_t size, Duration took) { writing_.add(size, took); }

  // The peer has read the stream's bytes between these offsets. `written` is the stream's end.
  void on_read(uint64_t from, uint64_t to, Duration took, uint64_t written);

  // The bytes before this offset will say nothing of the method.
  void skip_until(uint64_t offset);

  // A trial of splicing has found no ring.
  void put_off_trial(uint64_t written) { end_trial(false, written); }

 private:
  static constexpr uint64_t kFirstTrialAfter = 64 * kMiB;

  struct Cost {
    void add(uint64_t size, Duration took) { *this = {bytes + size, time + took}; }
    double per_byte() const {
      return static_cast<double>(time.count()) / static_cast<double>(bytes);
    }

    uint64_t bytes = 0;
    Duration time{};
  };

  void end_trial(bool changes, uint64_t written);

  Cost writing_;
  Cost reading_;
  std::array<double, 3> samples_{};  // the last, in nanoseconds a byte
  size_t sample_count_ = 0;          // of the present method
  double usual_cost_ = 0;            // before the trial
  uint64_t valid_from_ = kFirstTrialAfter;
  uint64_t next_trial_ = kFirstTrialAfter;
  uint64_t between_trials_ = 0;
  bool splicing_is_cheaper_ = false;
  bool on_trial_ = false;
};

}  // namespace weft::link::tcp
