#include "client/context/request_state.hpp"

namespace weft::client {
namespace {

constexpr size_t kRequestsPerSlab = 64;
constexpr size_t kLongestKeptCopy = 16 * kKiB;

// A server that never flushes must not remember every client that it has lost.
constexpr size_t kMostUnreportedPeers = 4096;

std::string describe_request(const RequestState& request) {
  constexpr std::array kNames{"add", "fetch_add", "swap", "compare_swap", "put", "get"};
  const auto type = static_cast<size_t>(request.type);
  if (type >= kNames.size()) return fmt::format("message for handler {}", request.handler);
  return fmt::format("{} of {} bytes", kNames[type], request.size);
}

[[noreturn]] void fail_unreported(const Status& first, size_t count) {
  fail(first.code(), "{}{}", first.message(),
       count > 1 ? fmt::format(" (and {} more failed)", count - 1) : "");
}

}  // namespace

uint64_t RequestState::fetched() const {
  if (type >= RequestType::kPut || !status.ok()) return 0;
  return size == 4 ? load<uint32_t>(&own_bytes[kResult]) : load<uint64_t>(&own_bytes[kResult]);
}

RequestPool::RequestPool(ContextState& context, Registrar& registrar, size_t index, bool one_sided)
    : context_(&context),
      pool_(registrar, index, one_sided ? FI_READ | FI_WRITE : 0, kRequestsPerSlab) {}

void RequestPool::finish(RequestState& request, Code code, std::string_view reason) {
  request.status = Status(code, fmt::format("{} toward {} failed: {}", describe_request(request),
                                            request.route->record->label, reason));
  request.needs_cleanup = true;
  request.reported = false;
  finish(request);
}

void RequestPool::finish_slow(RequestState& request) {
  if (!request.posted) request.mr.reset();
  if (request.callback) {
    callbacks_.push_back(request);
  } else if (!request.held) {
    recycle(request);
  }
}

void RequestPool::on_late_completion(RequestState& request) {
  request.mr.reset();
  if (!request.held && !request.callback) recycle(request);
}

void RequestPool::release_slow(RequestState& request) {
  if (context_ == nullptr) {
    if (--held_after_close_ == 0) delete this;
  } else if (request.done) {
    recycle(request);
  }
}

// For a done request that the program has finished with.
void RequestPool::recycle(RequestState& request) {
  if (!request.status.ok() && !request.reported) remember_failure(request);
  if (request.posted) return;
  request.status = {};
  if (request.long_copy.capacity() > kLongestKeptCopy) request.long_copy = std::vector<std::byte>();
  request.needs_cleanup = false;
  pool_.give(request);
}

void RequestPool::remember_failure(RequestState& request) noexcept {
  request.reported = true;
  if (unreported_.size() >= kMostUnreportedPeers) unreported_.erase(unreported_.begin());
  Unreported& failures = unreported_[request.peer];
  if (failures.count++ == 0) failures.first = request.status;
}

void RequestPool::set_callback(RequestState& request, RequestState::Callback callback) {
  if (context_ == nullptr) return release(request);
  request.callback = std::move(callback);
  request.needs_cleanup = true;
  request.held = false;
  if (request.done) callbacks_.push_back(request);
}

size_t RequestPool::run_callbacks(ExceptionQueue& exceptions) {
  List<RequestState> due;
  due.splice(callbacks_);
  size_t count = 0;
  while (RequestState* request = due.pop_front()) {
    try {
      request->callback(request->status, request->fetched());
    } catch (...) {
      exceptions.keep_current();
    }
    request->callback = nullptr;
    request->reported = true;
    recycle(*request);
    ++count;
  }
  return count;
}

void RequestPool::report_failures() {
  if (unreported_.empty()) return;
  const std::map<Peer, Unreported> all = std::exchange(unreported_, {});
  size_t count = 0;
  for (const auto& [peer, failures] : all) count += failures.count;
  fail_unreported(all.begin()->second.first, count);
}

void RequestPool::report_failures(Peer peer) {
  if (const auto node = unreported_.extract(peer)) {
    fail_unreported(node.mapped().first, node.mapped().count);
  }
}

void RequestPool::close() {
  context_ = nullptr;
  held_after_close_ = 1;  // by this call: a callback that is dropped may own a Request
  pool_.for_each([&](RequestState& request) {
    if (!request.done && request.held) {
      request.status = Status(Code::kCanceled, "the transport was closed before the " +
                                                   describe_request(request) + " was complete");
    }
    request.unlink();
    request.done = request.needs_cleanup = true;
    request.mr.reset();
    held_after_close_ += request.held ? 1 : 0;
  });
  pool_.deregister();
  pool_.for_each([](RequestState& request) { request.callback = nullptr; });
  if (--held_after_close_ == 0) delete this;
}

}  // namespace weft::client
