// Every error has a line of text, which the strerror calls give back.
#pragma once

#include <rdma/fi_errno.h>

#include <string_view>

namespace weft::provider {

// Copies as much as fits with its terminator, and returns how many bytes that is.
inline size_t copy_text(std::string_view text, void* into, size_t size) {
  const size_t length = text.copy(static_cast<char*>(into), size - 1);
  static_cast<char*>(into)[length] = '\0';
  return length + 1;
}

// fi_cq_strerror and fi_eq_strerror.
inline const char* describe_error(int code, const void* data, char* buffer, size_t size) {
  const auto* text = static_cast<const char*>(data);
  if (text == nullptr || *text == '\0') text = fi_strerror(code);
  if (buffer == nullptr || size == 0) return text;
  if (buffer != text) copy_text(text, buffer, size);
  return buffer;
}

}  // namespace weft::provider
