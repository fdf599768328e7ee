#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <weft/export.hpp>
#include <weft/status.hpp>
#include <weft/timeout.hpp>

namespace weft {

// The integer types that atomics work on.
template <class T>
concept Word = std::integral<T> &&(sizeof(T) == 4 || sizeof(T) == 8);

template <Word T>
class Fetch;

// An operation that has started. It belongs to its context's thread.
//
// Dropping a request neither waits nor cancels: the operation goes on, and Context::flush waits for
// it and reports its failure. A request that is empty or moved from counts as complete.
class WEFT_API Request {
 public:
  Request() = default;
  Request(Request&& other) noexcept : operation_(std::exchange(other.operation_, nullptr)) {}
  Request& operator=(Request&& other) noexcept {
    Request taken(std::move(other));
    std::swap(operation_, taken.operation_);
    return *this;
  }
  ~Request() {
    if (operation_ != nullptr) release();
  }

  // These progress the context, and throw Exception if this operation failed, but never what a
  // handler or callback threw. After a false result it is still under way, and uses its buffer.
  void wait();
  [[nodiscard]] bool wait_for(Timeout timeout);
  [[nodiscard]] bool test();

  // Has `callback(status)` run once, from the context's progress and never from this call.
  template <std::invocable<const Status&> Callback>
  void then(Callback callback) && {
    call_back([call = std::move(callback)](const Status& status, std::uint64_t) mutable {
      call(status);
    });
  }

 private:
  template <Word T>
  friend class Fetch;
  friend client::ContextState;

  explicit Request(client::RequestState& operation) : operation_(&operation) {}

  template <class Call>
  void call_back(Call call) {
    if constexpr (std::is_copy_constructible_v<Call>) {
      set_callback(std::move(call));
    } else {
      set_callback([shared = std::make_shared<Call>(std::move(call))](
                       const Status& status, std::uint64_t value) { (*shared)(status, value); });
    }
  }

  void set_callback(std::function<void(const Status&, std::uint64_t)> callback);
  std::uint64_t fetched() const;
  void release() noexcept;

  client::RequestState* operation_ = nullptr;
};

// A Request for an atomic operation, which yields the value that the word had before.
template <Word T>
class [[nodiscard]] Fetch {
 public:
  T wait() {
    request_.wait();
    return value();
  }

  [[nodiscard]] std::optional<T> wait_for(Timeout timeout) {
    return request_.wait_for(timeout) ? std::optional(value()) : std::nullopt;
  }

  [[nodiscard]] std::optional<T> test() {
    return request_.test() ? std::optional(value()) : std::nullopt;
  }

  // The value is 0 after a failure.
  template <std::invocable<const Status&, T> Callback>
  void then(Callback callback) && {
    request_.call_back(
        [call = std::move(callback)](const Status& status, std::uint64_t before) mutable {
          call(status, static_cast<T>(before));
        });
  }

 private:
  friend class Context;

  explicit Fetch(Request request) : request_(std::move(request)) {}
  T value() const { return static_cast<T>(request_.fetched()); }

  Request request_;
};

}  // namespace weft
