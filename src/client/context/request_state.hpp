// An operation is recycled once it is done, no Request holds it, its callback has run,
// and the provider has let go of it.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "client/context/exception_queue.hpp"
#include "client/context/pool.hpp"
#include "client/context/route.hpp"

namespace weft::client {

class Operations;

struct RequestState : OpContext, ListNode<> {
  enum class Type : uint8_t { kAdd, kFetchAdd, kSwap, kCompareSwap, kPut, kGet, kSend, kPost };
  using Callback = std::function<void(const Status&, uint64_t)>;

  // Where an atomic's words are in `own_bytes`.
  static constexpr size_t kOperand = 0;
  static constexpr size_t kExpected = 8;
  static constexpr size_t kResult = 16;

  Type type = Type::kPut;
  bool done = true;
  bool held = false;
  bool with_provider = false;
  bool needs_cleanup = false;  // one of the last four members is in use
  bool reported = false;
  bool begun = false;  // a long message's size has been sent
  uint16_t handler = 0;
  uint32_t end_sequence = 0;  // the count of its stream's frames after its last

  Operations* owner = nullptr;
  PeerRoute* route = nullptr;  // until it is done
  Peer peer;

  std::byte* data = nullptr;
  size_t size = 0;
  size_t progress = 0;  // bytes finished, if it is split
  void* data_descriptor = nullptr;
  std::byte* copy_to = nullptr;  // for a get into `own_bytes`
  uint64_t remote_address = 0;
  uint64_t key = 0;
  alignas(8) std::array<std::byte, kCopiedSize> own_bytes;

  Status status;
  Callback callback;
  MrRef mr;
  std::vector<std::byte> long_copy;

  uint64_t fetched() const;
};

// One context's operations. It outlives the context for as long as Requests do.
class Operations {
 public:
  struct Close {
    void operator()(Operations* operations) const { operations->close(); }
  };

  Operations(ContextState& worker, Registrar& registrar, size_t context, bool one_sided);

  ContextState& worker() const { return *worker_; }  // only for an operation that is not done
  size_t unfinished() const { return unfinished_; }
  bool has_callbacks() const { return !callbacks_.empty(); }

  RequestState& start(RequestState::Type type, PeerRoute& route, size_t size) {
    RequestState& operation = pool_.take();
    operation.type = type;
    operation.held = type != RequestState::Type::kPost;
    operation.done = operation.begun = false;
    operation.owner = this;
    operation.route = &route;
    operation.peer = route.peer;
    operation.size = size;
    operation.progress = 0;
    route.heard |= route.unfinished++ == 0;
    ++unfinished_;
    return operation;
  }

  void finish(RequestState& operation) {
    operation.unlink();
    operation.done = true;
    --operation.route->unfinished;
    --unfinished_;
    if (operation.needs_cleanup) [[unlikely]]
      return finish_slow(operation);
    if (!operation.held) pool_.give(operation);
  }

  [[gnu::cold]] void finish(RequestState& operation, Code code, std::string_view reason);

  // The provider has returned an operation that had already been failed.
  void on_late_completion(RequestState& operation);

  // For Request.
  void release(RequestState& operation) {
    operation.held = false;
    if (operation.needs_cleanup) [[unlikely]]
      return release_slow(operation);
    if (operation.done) pool_.give(operation);
  }
  void set_callback(RequestState& operation, RequestState::Callback callback);

  // Runs the callbacks that are due, and returns how many. What they throw is added to `thrown`.
  size_t run_callbacks(ExceptionQueue& exceptions);

  // Throw for the failures that nobody has been told of, and forget them.
  void report_failures();
  void report_failures(Peer peer);

 private:
  struct Unreported {
    Status first;
    size_t count = 0;
  };

  void finish_slow(RequestState& operation);
  void release_slow(RequestState& operation);
  void recycle(RequestState& operation);
  void remember_failure(RequestState& operation) noexcept;
  void close();

  ContextState* worker_;  // null once closed
  Pool<RequestState> pool_;
  size_t unfinished_ = 0;
  size_t held_after_close_ = 0;
  List<RequestState> callbacks_;
  std::map<Peer, Unreported> unreported_;
};

}  // namespace weft::client
