#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace weft {

// A failed set-up. The code is a positive errno or libfabric error number.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& what) : std::runtime_error(what), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

std::string errno_text(int code);

// Throws Error with errno as its code and "ACTION: errno's text" as its text.
[[noreturn]] void throw_errno(std::string_view action);

}  // namespace weft
