#include "provider/endpoint/calls.hpp"

#include "base/log.hpp"

namespace weft::provider {

int refuse(int code, const char* reason) {
  log::warn("refused a call: {}", reason);
  return -code;
}

ssize_t refuse_null_message() {
  return refuse(FI_EINVAL, "a null message");
}

int refuse_disabled_side() {
  return refuse(
      FI_EOPBADSTATE,
      "the endpoint is not enabled, or lacks the capability or a queue for that direction");
}

}  // namespace weft::provider
