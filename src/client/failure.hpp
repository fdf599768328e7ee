#pragma once

#include <fmt/core.h>

#include <string_view>

#include <weft/status.hpp>

namespace weft::client {

[[noreturn, gnu::cold]] void fail_with(Code code, fmt::string_view format, fmt::format_args args);

// Throws Exception.
template <class... Args>
[[noreturn, gnu::cold]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  fail_with(code, format, fmt::make_format_args(args...));
}

// For the positive errno or libfabric error number that an operation ended with.
Code code_of(int error);
const char* reason_for(int error);

// Throws Exception, saying "cannot ACTION: REASON", for a libfabric call's positive error number.
[[noreturn]] void fail_call(int error, std::string_view action);

inline void check(long result, std::string_view action) {
  if (result < 0) fail_call(static_cast<int>(-result), action);
}

}  // namespace weft::client
