#pragma once

#include <fmt/core.h>

#include <new>
#include <string>
#include <string_view>

namespace weft {

// An error's text. Out of memory it is left empty, since the error must still be reported.
class ErrorText : public std::string {
 public:
  ErrorText() = default;
  ErrorText(const char* text) noexcept : ErrorText(std::string_view(text)) {}
  ErrorText(const ErrorText& other) noexcept : ErrorText(std::string_view(other)) {}
  ErrorText(ErrorText&&) = default;
  ErrorText(std::string&& text) noexcept : std::string(std::move(text)) {}
  ErrorText(std::string_view text) noexcept {
    try {
      assign(text);
    } catch (const std::bad_alloc&) {
      clear();
    }
  }
  ErrorText& operator=(ErrorText other) noexcept {
    swap(other);
    return *this;
  }

  template <class... Args>
  static ErrorText format(fmt::format_string<Args...> pattern, Args&&... args) noexcept {
    try {
      return fmt::vformat(pattern, fmt::make_format_args(args...));
    } catch (const std::exception&) {
      return {};
    }
  }
};

}  // namespace weft
