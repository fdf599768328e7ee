#include "client/context/request_state.hpp"

namespace weft::client {
namespace {

constexpr size_t kOperationsPerSlab = 64;
constexpr size_t kLongestKeptCopy = 16 * kKiB;

// A server that never flushes must not remember every client that it has lost.
constexpr size_t kMostUnreportedPeers = 4096;

std::string describe_operation(const RequestState& operation) {
  constexpr std::array kNames{"add", "fetch_add", "swap", "compare_swap", "put", "get"};
  const auto type = static_cast<size_t>(operation.type);
  if (type >= kNames.size()) return fmt::format("message for handler {}", operation.handler);
  return fmt::format("{} of {} bytes", kNames[type], operation.size);
}

[[noreturn]] void fail_unreported(const Status& first, size_t count) {
  fail(first.code(), "{}{}", first.message(),
       count > 1 ? fmt::format(" (and {} more failed)", count - 1) : "");
}

}  // namespace

uint64_t RequestState::fetched() const {
  if (type >= Type::kPut || !status.ok()) return 0;
  return size == 4 ? load<uint32_t>(&own_bytes[kResult]) : load<uint64_t>(&own_bytes[kResult]);
}

Operations::Operations(ContextState& worker, Registrar& registrar, size_t context, bool one_sided)
    : worker_(&worker),
      pool_(registrar, context, one_sided ? FI_READ | FI_WRITE : 0, kOperationsPerSlab) {}

void Operations::finish(RequestState& operation, Code code, std::string_view reason) {
  operation.status =
      Status(code, fmt::format("{} toward {} failed: {}", describe_operation(operation),
                               operation.route->record->label, reason));
  operation.needs_cleanup = true;
  operation.reported = false;
  finish(operation);
}

void Operations::finish_slow(RequestState& operation) {
  if (!operation.with_provider) operation.mr.reset();
  if (operation.callback) {
    callbacks_.push_back(operation);
  } else if (!operation.held) {
    recycle(operation);
  }
}

void Operations::on_late_completion(RequestState& operation) {
  operation.mr.reset();
  if (!operation.held && !operation.callback) recycle(operation);
}

void Operations::release_slow(RequestState& operation) {
  if (worker_ == nullptr) {
    if (--held_after_close_ == 0) delete this;
  } else if (operation.done) {
    recycle(operation);
  }
}

// For a done operation that the program has finished with.
void Operations::recycle(RequestState& operation) {
  if (!operation.status.ok() && !operation.reported) remember_failure(operation);
  if (operation.with_provider) return;
  operation.status = {};
  if (operation.long_copy.capacity() > kLongestKeptCopy) {
    operation.long_copy = std::vector<std::byte>();
  }
  operation.needs_cleanup = false;
  pool_.give(operation);
}

void Operations::remember_failure(RequestState& operation) noexcept {
  operation.reported = true;
  if (unreported_.size() >= kMostUnreportedPeers) unreported_.erase(unreported_.begin());
  Unreported& failures = unreported_[operation.peer];
  if (failures.count++ == 0) failures.first = operation.status;
}

void Operations::set_callback(RequestState& operation, RequestState::Callback callback) {
  if (worker_ == nullptr) return release(operation);
  operation.callback = std::move(callback);
  operation.needs_cleanup = true;
  operation.held = false;
  if (operation.done) callbacks_.push_back(operation);
}

size_t Operations::run_callbacks(ExceptionQueue& exceptions) {
  List<RequestState> due;
  due.splice(callbacks_);
  size_t count = 0;
  while (RequestState* operation = due.pop_front()) {
    try {
      operation->callback(operation->status, operation->fetched());
    } catch (...) {
      exceptions.keep_current();
    }
    operation->callback = nullptr;
    operation->reported = true;
    recycle(*operation);
    ++count;
  }
  return count;
}

void Operations::report_failures() {
  if (unreported_.empty()) return;
  const std::map<Peer, Unreported> all = std::exchange(unreported_, {});
  size_t count = 0;
  for (const auto& [peer, failures] : all) count += failures.count;
  fail_unreported(all.begin()->second.first, count);
}

void Operations::report_failures(Peer peer) {
  if (const auto node = unreported_.extract(peer)) {
    fail_unreported(node.mapped().first, node.mapped().count);
  }
}

void Operations::close() {
  worker_ = nullptr;
  held_after_close_ = 1;  // by this call: a callback that is dropped may own a Request
  pool_.for_each([&](RequestState& operation) {
    if (!operation.done && operation.held) {
      operation.status =
          Status(Code::kCanceled, "the transport was closed before the " +
                                      describe_operation(operation) + " was complete");
    }
    operation.unlink();
    operation.done = operation.needs_cleanup = true;
    operation.mr.reset();
    held_after_close_ += operation.held ? 1 : 0;
  });
  pool_.deregister();
  pool_.for_each([](RequestState& operation) { operation.callback = nullptr; });
  if (--held_after_close_ == 0) delete this;
}

}  // namespace weft::client
