#include "base/error.hpp"

#include <cerrno>
#include <system_error>

namespace weft {

std::string errno_text(int code) {
  return std::generic_category().message(code);
}

void throw_errno(std::string_view action) {
  const int code = errno;
  throw Error(code, std::string(action) + ": " + errno_text(code));
}

}  // namespace weft
