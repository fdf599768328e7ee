// Completions and their routing. Flags and error numbers are libfabric's own, so that nothing is
// translated on the fast path.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "base/error_text.hpp"
#include "base/list.hpp"
#include "base/poller.hpp"
#include "base/ring_queue.hpp"

namespace weft::engine {

struct Completion {
  void* context = nullptr;
  uint64_t flags = 0;
  size_t size = 0;
  void* buffer = nullptr;
  uint64_t data = 0;
  uint64_t tag = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  bool failed = false;  // then its Failure is in the same stream
};

struct Failure {
  int code = 0;  // positive
  ErrorText text;
  size_t overflow = 0;  // bytes truncated
};

// Wakes a thread that waits for a completion. The thread calls `arm`, then polls once more.
class Wakeup {
 public:
  int fd() const { return event_.fd(); }
  void arm();
  void signal() { event_.signal(); }
  void notify() {
    if (armed_.load() && armed_.exchange(false)) signal();
  }

 private:
  EventFd event_;
  std::atomic<bool> armed_ = false;
};

// One worker's share of a completion queue, guarded by the worker's lock. It grows as needed.
//
// A failure for which the stream cannot grow is spilled: kept in the memory of the operation that
// failed, or else only counted. Spilled failures have no text, and are read before the entries.
class CompletionStream {
 public:
  struct Spilled : ListNode<> {
    Completion completion;
    int code;
  };

  ~CompletionStream();

  bool empty() const { return entries.empty() && !has_spilled(); }
  bool has_spilled() const { return spilled_count_ != 0; }

  // False if memory has run out.
  bool make_room_for_failure() noexcept;

  // `block` is null, or from operator new with room for a Spilled. The stream then owns it.
  void spill(void* block, const Completion& completion, int code) noexcept;

  // Null unless a failure is the next thing to read.
  const Completion* next_failure() const;
  std::pair<Completion, Failure> take_failure();

  RingQueue<Completion> entries;
  RingQueue<Failure> failures;
  Wakeup* wakeup = nullptr;

 private:
  size_t spilled_count_ = 0;
  List<Spilled> spilled_;
  Completion counted_;  // stands for each failure that is only counted
  int counted_code_ = 0;
};

// May be shared by workers.
struct CounterValues {
  std::atomic<uint64_t> successes = 0;
  std::atomic<uint64_t> failures = 0;
  Wakeup* wakeup = nullptr;

  void add(std::atomic<uint64_t>& field, uint64_t amount) {
    field += amount;
    changed();
  }
  void changed() const {
    if (wakeup != nullptr) wakeup->notify();
  }
};

// Takes a completion in place of a stream. `failure` is null for a success, and both arguments are
// valid only during the call. The engine is done with the operation's buffer.
//
// The callback runs under the worker's lock: within progress, within the call that posts the
// operation, or on the progress thread. So it may not call or lock any worker, block, or exit the
// process. Work that needs the worker must be queued until the engine's call has returned.
using CompletionCallback = void (*)(void* context, const Completion& completion,
                                    const Failure* failure) noexcept;

// Routes each completion, by the one direction bit in its flags, to a stream and a counter.
class CompletionRouter {
 public:
  static constexpr uint64_t kOutbound = FI_SEND | FI_READ | FI_WRITE;
  static constexpr uint64_t kInbound = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;

  void bind(uint64_t directions, CompletionStream& stream);
  void bind(uint64_t directions, CounterValues& counter);
  void unbind(uint64_t directions);

  // Takes the entries of every direction that has no stream, until the worker begins to close.
  void set_callback(CompletionCallback callback, void* context) {
    callback_ = callback;
    callback_context_ = context;
  }

  bool counts(uint64_t direction) const { return route(direction).counter != nullptr; }

  // Afterwards the next success in that direction can be reported without an allocation.
  void make_room(uint64_t direction) const {
    if (CompletionStream* stream = route(direction).stream) stream->entries.make_room();
  }

  void succeed(const Completion& completion, bool with_entry) {
    succeed(completion.flags, completion, with_entry);
  }

  // For a caller whose `direction` is a constant, which saves finding it among the flags.
  void succeed(uint64_t direction, const Completion& completion, bool with_entry) {
    if (with_entry) add_entry(direction, completion);
    count(direction);
  }

  // A failure always has an entry, even if success would have had none.
  [[gnu::noinline]] void fail(Completion completion, const Failure& failure,
                              void* block = nullptr) noexcept;

  // Whether `fail` should be given a block of memory: see CompletionStream::spill.
  bool failure_needs_block(uint64_t flags) const {
    CompletionStream* stream = route(flags).stream;
    return stream != nullptr && !stream->make_room_for_failure();
  }

  void add_entry(const Completion& completion) { add_entry(completion.flags, completion); }

  void add_entry(uint64_t direction, const Completion& completion) {
    if (CompletionStream* stream = route(direction).stream) {
      copy(completion, stream->entries.append());
      if (stream->wakeup != nullptr) stream->wakeup->notify();
    } else if (callback_ != nullptr) {
      Completion entry;
      copy(completion, entry);
      callback_(callback_context_, entry, nullptr);
    }
  }

  void add_failed_entry(Completion completion, const Failure& failure,
                        void* block = nullptr) noexcept;

  void count(uint64_t flags) {
    if (CounterValues* counter = route(flags).counter) counter->add(counter->successes, 1);
  }

 private:
  struct Route {
    CompletionStream* stream = nullptr;
    CounterValues* counter = nullptr;
  };

  static constexpr int kFirstBit = std::countr_zero(kOutbound | kInbound);
  static_assert((kOutbound | kInbound) == uint64_t{0x3f} << kFirstBit);

  // Field by field, so that `from` can stay in registers.
  static void copy(const Completion& from, Completion& to) {
    to.context = from.context;
    to.flags = from.flags;
    to.size = from.size;
    to.buffer = from.buffer;
    to.data = from.data;
    to.tag = from.tag;
    to.source = from.source;
    to.failed = from.failed;
  }

  template <class Change>
  void change_routes(uint64_t directions, Change change);

  const Route& route(uint64_t flags) const {
    return routes_[static_cast<size_t>(__builtin_ctzll(flags >> kFirstBit))];
  }

  std::array<Route, 6> routes_{};
  CompletionCallback callback_ = nullptr;
  void* callback_context_ = nullptr;
};

}  // namespace weft::engine
