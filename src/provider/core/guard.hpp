// No exception crosses into the C caller: every entry point runs under guard.
#pragma once

#include <rdma/fi_errno.h>

namespace weft::provider {

// Logs the exception being handled, and returns its negative libfabric error code.
int report_exception();

template <class Call>
auto guard(Call call) -> decltype(call()) {
  try {
    return call();
  } catch (...) {
    return static_cast<decltype(call())>(report_exception());
  }
}

// Fills a slot of an operations table, whatever its signature, with a refusal.
template <int Code = FI_ENOSYS>
struct FailingSlot {
  template <class Result, class... Args>
  using Slot = Result (*)(Args...);

  template <class Result, class... Args>
  constexpr operator Slot<Result, Args...>() const {
    return [](Args...) -> Result { return -Code; };
  }
};

inline constexpr FailingSlot<> kUnsupported;

}  // namespace weft::provider
