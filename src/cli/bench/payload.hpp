// Numbered payloads. Every word depends on the number and on its own place, so stale, shifted and
// misdelivered data all show. The stamps are the first and the last whole word.
#pragma once

#include <cstdint>
#include <cstring>

#include "cli/bench/protocol.hpp"

namespace weft::cli::bench {

inline constexpr size_t kWord = sizeof(uint64_t);

inline uint64_t payload_word(uint64_t number, size_t offset) {
  return number * 0x9e3779b97f4a7c15 + (offset / kWord + 1) * 0xc2b2ae3d27d4eb4f;
}

// Calls `visit(offset, size)` for each word, or part of one, that `check` covers.
template <class Visit>
void for_each_word(size_t size, Check check, Visit visit) {
  const size_t whole = size - size % kWord;
  if (check == Check::kStamps && whole != 0) {
    visit(0, kWord);
    visit(whole - kWord, kWord);
    return;
  }
  for (size_t offset = 0; offset < whole; offset += kWord) visit(offset, kWord);
  if (whole != size) visit(whole, size - whole);
}

inline void write_payload(std::byte* data, size_t size, uint64_t number, Check check) {
  for_each_word(size, check, [=](size_t offset, size_t length) {
    const uint64_t word = payload_word(number, offset);
    std::memcpy(data + offset, &word, length);
  });
}

inline bool is_payload(const std::byte* data, size_t size, uint64_t number, Check check) {
  uint64_t difference = 0;
  for_each_word(size, check, [&](size_t offset, size_t length) {
    const uint64_t expected = payload_word(number, offset);
    uint64_t found = expected;
    std::memcpy(&found, data + offset, length);
    difference |= found ^ expected;
  });
  return difference == 0;
}

}  // namespace weft::cli::bench
