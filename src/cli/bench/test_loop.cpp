#include "cli/bench/test_loop.hpp"

#include <fmt/core.h>

#include "cli/bench/payload.hpp"

namespace weft::cli::bench {
namespace {

constexpr size_t kPage = 4 * kKiB;

bool is_ping_pong(const Test& test) {
  return test.operation == TestOp::kSend && test.metric == Metric::kLatency;
}

[[noreturn]] void fail_payload(uint64_t position) {
  throw Error(EBADMSG, fmt::format("data mismatch in payload {} of a batch", position));
}

[[noreturn]] void fail_counter(uint64_t found, uint64_t expected) {
  throw Error(EBADMSG, fmt::format("data mismatch: a counter is {}, not {}", found, expected));
}

}  // namespace

TestLoop::TestLoop(BenchEndpoint& endpoint, const Test& test, Role role)
    : endpoint_(endpoint), test_(test), role_(role), readings_(kMostWindows) {
  const size_t alignment = test.size < kPage ? kCacheLine : kPage;
  const size_t stride = (test.size + alignment - 1) / alignment * alignment;
  const size_t count = is_ping_pong(test) ? 2 : test.window();
  memory_ = &endpoint.allocate(kPage + count * stride, test);
  on_device_ = memory_->on_device();
  if (on_device_) copy_.resize(test.size);
  const auto slot_at = [&](size_t offset, size_t size) {
    return Slot{.data = memory_->data() + offset, .size = size, .offset = offset};
  };
  // A signal is not payload. On a device, its bytes would make the two sides take turns at the GPU.
  const size_t signal_size = on_device_ ? 0 : kWord;
  signal_out_ = slot_at(0, signal_size);
  signal_in_ = slot_at(kCacheLine, signal_size);
  addend_ = slot_at(2 * kCacheLine, kCounterSize);
  memory_->write(addend_.offset, bytes_of(uint64_t{1}));
  for (size_t index = 0; index < count; ++index) {
    slots_.push_back(slot_at(kPage + index * stride, test.size));
  }
}

inline void TestLoop::read_clock() {
  readings_[reading_count_++] = Duration(Clock::now().time_since_epoch()).count();
}

inline const std::byte* TestLoop::contents(const Slot& slot) {
  if (!on_device_) return slot.data;
  memory_->read(slot.offset, copy_);
  return copy_.data();
}

inline void TestLoop::fill(Slot& slot, uint64_t number) {
  if (!on_device_) return write_payload(slot.data, slot.size, number, batch_.check);
  if (unchecked()) return;
  write_payload(copy_.data(), slot.size, number, batch_.check);
  memory_->write(slot.offset, copy_);
}

inline void TestLoop::verify(const Slot& slot, uint64_t number) {
  if (unchecked()) return;
  if (!is_payload(contents(slot), slot.size, number, batch_.check))
    fail_payload(number - batch_.first);
}

inline void TestLoop::verify_counter(const Slot& slot, uint64_t expected) {
  if (unchecked()) return;
  if (const auto found = load<uint64_t>(contents(slot)); found != expected)
    fail_counter(found, expected);
}

void TestLoop::signal() {
  endpoint_.await(signal_out_);
  endpoint_.send(signal_out_);
}

void TestLoop::await_signal() {
  endpoint_.receive(signal_in_);
  endpoint_.await(signal_in_);
}

// Between a message's arrival and the next send there is nothing but that send: the check, the
// next receive and the next payload all wait until the peer has work.
void TestLoop::ping() {
  Slot& out = slots_[0];
  Slot& in = slots_[1];
  fill(out, number(0, 0));
  await_signal();
  for (uint64_t trip = 0; trip < batch_.windows; ++trip) {
    endpoint_.send(out);
    read_clock();
    if (trip != 0) verify(in, number(trip - 1, 1));
    endpoint_.receive(in);
    endpoint_.await(out);
    fill(out, number(trip + 1, 0));
    endpoint_.await(in);
  }
  verify(in, number(batch_.windows - 1, 1));
}

void TestLoop::pong() {
  Slot& in = slots_[0];
  Slot& out = slots_[1];
  endpoint_.receive(in);
  signal();
  for (uint64_t trip = 0; trip < batch_.windows; ++trip) {
    fill(out, number(trip, 1));
    endpoint_.await(in);
    endpoint_.send(out);
    verify(in, number(trip, 0));
    if (trip + 1 != batch_.windows) endpoint_.receive(in);
    endpoint_.await(out);
  }
}

// The target acknowledges each window, so only delivered messages count and none is unexpected.
void TestLoop::send_windows() {
  await_signal();
  read_clock();
  for (uint64_t window = 0; window < batch_.windows; ++window) {
    endpoint_.receive(signal_in_);
    for (size_t index = 0; Slot & slot : slots_) {
      endpoint_.await(slot);
      fill(slot, number(window, index++));
      endpoint_.send(slot);
    }
    endpoint_.await(signal_in_);
  }
  read_clock();
}

void TestLoop::receive_windows() {
  for (Slot& slot : slots_) endpoint_.receive(slot);
  signal();
  for (uint64_t window = 0; window < batch_.windows; ++window) {
    for (size_t index = 0; Slot & slot : slots_) {
      endpoint_.await(slot);
      verify(slot, number(window, index++));
      if (window + 1 != batch_.windows) endpoint_.receive(slot);
    }
    signal();
  }
}

// A slot is posted again as soon as it completes. The target's slots hold the payloads of window
// 0, or counters that start at those payloads' numbers.
template <TestOp Kind>
void TestLoop::access_target() {
  const auto finish = [this](Slot& slot, uint64_t window, size_t index) {
    endpoint_.await(slot);
    if constexpr (Kind == TestOp::kRead) verify(slot, number(0, index));
    if constexpr (Kind == TestOp::kFetchAdd) verify_counter(slot, number(0, index) + window);
  };
  const bool time_each = test_.metric == Metric::kLatency;
  await_signal();
  if (!time_each) read_clock();
  for (uint64_t window = 0; window < batch_.windows; ++window) {
    for (size_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      if (window != 0) finish(slot, window - 1, index);
      if constexpr (Kind == TestOp::kWrite) {
        fill(slot, number(window, index));
        endpoint_.write(slot, batch_.remote);
      } else if constexpr (Kind == TestOp::kRead) {
        fill(slot, number(0, index) + 1);  // or a read that moved nothing would pass
        endpoint_.read(slot, batch_.remote);
      } else {
        endpoint_.fetch_add(slot, addend_, batch_.remote);
      }
    }
    if (time_each) read_clock();
  }
  for (size_t index = 0; Slot & slot : slots_) finish(slot, batch_.windows - 1, index++);
  if (!time_each) read_clock();
  signal();
}

void TestLoop::serve_accesses() {
  const TestOp operation = test_.operation;
  for (size_t index = 0; index < slots_.size(); ++index) {
    if (operation == TestOp::kRead) fill(slots_[index], number(0, index));
    if (operation == TestOp::kFetchAdd)
      memory_->write(slots_[index].offset, bytes_of(number(0, index)));
  }
  signal();
  await_signal();
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (operation == TestOp::kWrite) verify(slot, number(batch_.windows - 1, index));
    if (operation == TestOp::kFetchAdd) verify_counter(slot, number(0, index) + batch_.windows);
  }
}

std::span<const int64_t> TestLoop::run(const Batch& batch) {
  batch_ = batch;
  reading_count_ = 0;
  const bool initiates = role_ == Role::kInitiator;
  if (is_ping_pong(test_)) {
    initiates ? ping() : pong();
  } else if (test_.operation == TestOp::kSend) {
    initiates ? send_windows() : receive_windows();
  } else if (!initiates) {
    serve_accesses();
  } else if (test_.operation == TestOp::kWrite) {
    access_target<TestOp::kWrite>();
  } else if (test_.operation == TestOp::kRead) {
    access_target<TestOp::kRead>();
  } else {
    access_target<TestOp::kFetchAdd>();
  }
  for (const Slot& slot : slots_) endpoint_.await(slot);
  endpoint_.await(signal_out_);
  return {readings_.data(), reading_count_};
}

}  // namespace weft::cli::bench
