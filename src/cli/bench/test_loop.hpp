// The timed loops: one side of one test.
//
// A batch starts when the target signals, over the fabric, that its buffers are ready, and ends
// with no slot busy. For throughput the initiator reads the clock at the start and at the end.
// For latency it reads it right after each post, while it has to wait for the peer anyway: two
// readings in a row are one whole cycle apart, and the clock adds nothing to that cycle.
//
// Reaching into device memory takes longer than many a transfer. So there, a batch that would only
// check stamps checks nothing, and those that check every byte do it on a copy.
#pragma once

#include <span>
#include <vector>

#include "cli/bench/endpoint.hpp"

namespace weft::cli::bench {

class TestLoop {
 public:
  // Takes new memory from `endpoint`. Throws Unavailable.
  TestLoop(BenchEndpoint& endpoint, const Test& test, Role role);

  // Returns the clock readings, in nanoseconds. Throws Error if a payload is wrong.
  std::span<const int64_t> run(const Batch& batch);

 private:
  void ping();
  void pong();
  void send_windows();
  void receive_windows();
  template <TestOp Kind>
  void access_target();
  void serve_accesses();

  void signal();
  void await_signal();
  void read_clock();

  // The number of the payload that the slot at `index` carries in a window.
  uint64_t number(uint64_t window, size_t index) const {
    return batch_.first + window * slots_.size() + index;
  }
  void fill(Slot& slot, uint64_t number);
  void verify(const Slot& slot, uint64_t number);
  void verify_counter(const Slot& slot, uint64_t expected);
  bool unchecked() const { return on_device_ && batch_.check == Check::kStamps; }
  const std::byte* contents(const Slot& slot);

  BenchEndpoint& endpoint_;
  Test test_;
  Role role_;
  const TestBuffer* memory_;
  bool on_device_;
  std::vector<std::byte> copy_;  // of a slot on a device
  Batch batch_{};
  std::vector<Slot> slots_;  // a window's; in a ping-pong, one to send and one to receive
  Slot signal_out_{};
  Slot signal_in_{};
  Slot addend_{};
  std::vector<int64_t> readings_;
  size_t reading_count_ = 0;
};

}  // namespace weft::cli::bench
