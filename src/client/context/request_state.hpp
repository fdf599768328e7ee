// A request is recycled once it is done, no Request holds it, its callback has run,
// and the provider has let go of it.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "client/context/exception_queue.hpp"
#include "client/context/pool.hpp"
#include "client/context/route.hpp"

namespace weft::client {

class RequestPool;

enum class RequestType : uint8_t { kAdd, kFetchAdd, kSwap, kCompareSwap, kPut, kGet, kSend, kPost };

struct RequestState : OpContext, ListNode<> {
  using Callback = std::function<void(const Status&, uint64_t)>;

  // Where an atomic's words are in `own_bytes`.
  static constexpr size_t kOperand = 0;
  static constexpr size_t kExpected = 8;
  static constexpr size_t kResult = 16;

  RequestType type = RequestType::kPut;
  bool done = true;
  bool held = false;
  bool posted = false;
  bool needs_cleanup = false;  // one of the last four members is in use
  bool reported = false;
  bool begun = false;  // a long message's size has been sent
  uint16_t handler = 0;
  uint32_t end_sequence = 0;  // the count of its stream's frames after its last

  RequestPool* owner = nullptr;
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

// One context's requests. The pool outlives the context for as long as Requests do.
class RequestPool {
 public:
  struct Close {
    void operator()(RequestPool* requests) const { requests->close(); }
  };

  RequestPool(ContextState& context, Registrar& registrar, size_t index, bool one_sided);

  ContextState& context() const { return *context_; }  // only for a request that is not done
  size_t unfinished() const { return unfinished_; }
  bool has_callbacks() const { return !callbacks_.empty(); }

  RequestState& start(RequestType type, PeerRoute& route, size_t size) {
    RequestState& request = pool_.take();
    request.type = type;
    request.held = type != RequestType::kPost;
    request.done = request.begun = false;
    request.owner = this;
    request.route = &route;
    request.peer = route.peer;
    request.size = size;
    request.progress = 0;
    route.heard |= route.unfinished++ == 0;
    ++unfinished_;
    return request;
  }

  void finish(RequestState& request) {
    request.unlink();
    request.done = true;
    --request.route->unfinished;
    --unfinished_;
    if (request.needs_cleanup) [[unlikely]]
      return finish_slow(request);
    if (!request.held) pool_.give(request);
  }

  [[gnu::cold]] void finish(RequestState& request, Code code, std::string_view reason);

  // The provider has returned a request that had already been failed.
  void on_late_completion(RequestState& request);

  void release(RequestState& request) {
    request.held = false;
    if (request.needs_cleanup) [[unlikely]]
      return release_slow(request);
    if (request.done) pool_.give(request);
  }
  void set_callback(RequestState& request, RequestState::Callback callback);

  // Runs the callbacks that are due, and returns how many.
  size_t run_callbacks(ExceptionQueue& exceptions);

  // Throw for the failures that nobody has been told of, and forget them.
  void report_failures();
  void report_failures(Peer peer);

 private:
  struct Unreported {
    Status first;
    size_t count = 0;
  };

  void finish_slow(RequestState& request);
  void release_slow(RequestState& request);
  void recycle(RequestState& request);
  void remember_failure(RequestState& request) noexcept;
  void close();

  ContextState* context_;  // null once closed
  Pool<RequestState> pool_;
  size_t unfinished_ = 0;
  size_t held_after_close_ = 0;
  List<RequestState> callbacks_;
  std::map<Peer, Unreported> unreported_;
};

}  // namespace weft::client
