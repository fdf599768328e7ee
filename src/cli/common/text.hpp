#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace weft::cli {

using Strings = std::vector<std::string>;

bool contains(const auto& items, const auto& item) {
  return std::ranges::find(items, item) != items.end();
}

inline void add_once(Strings& items, const std::string& item) {
  if (!contains(items, item)) items.push_back(item);
}

// Empty items are left out.
Strings split(std::string_view text, char separator);

std::string join(const Strings& items, std::string_view separator);

// "8 B", "64 KiB": the largest unit that gives a whole number.
std::string format_size(size_t bytes);

// "12.5 us", "340 ms", "75 s", "12 min": three digits at most, unless it is hours.
std::string format_duration(Duration time);

// Quoted, if a shell would not take it as it is.
std::string shell_word(std::string_view text);

// With control characters and broken UTF-8 escaped, so that foreign text stays on its line and
// cannot control a terminal.
std::string printable(std::string_view text);

}  // namespace weft::cli
