#include "base/parse.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <initializer_list>

namespace weft {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

struct Unit {
  std::initializer_list<std::string_view> names;
  double factor;
};

// Not tolower, which follows the program's locale.
char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> names) {
  return std::any_of(names.begin(), names.end(),
                     [&](std::string_view name) { return equal_ignoring_case(text, name); });
}

// A number and a unit. The result is a whole number small enough to be exact in a double.
std::optional<uint64_t> parse_scaled(std::string_view text, std::initializer_list<Unit> units) {
  constexpr double kLargest = 0x1p53;
  text = trim(text);
  if (text.empty() || text.front() < '0' || text.front() > '9') return std::nullopt;
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (error != std::errc{}) return std::nullopt;
  for (const Unit& unit : units) {
    if (!is_one_of(trim({rest, end}), unit.names)) continue;
    const double value = std::round(number * unit.factor);
    if (value > kLargest || (unit.factor == 1 && value != number)) return std::nullopt;
    return static_cast<uint64_t>(value);
  }
  return std::nullopt;
}

}  // namespace

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](char a, char b) { return lower(a) == lower(b); });
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(", \t\r\n"), text.size());
    if (length != 0) items.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

std::optional<size_t> parse_count(std::string_view text) {
  return parse_scaled(text, {{{""}, 1}});
}

std::optional<size_t> parse_size(std::string_view text) {
  return parse_scaled(text, {{{"", "b", "byte", "bytes"}, 1},
                             {{"k", "ki", "kb", "kib"}, 0x1p10},
                             {{"m", "mi", "mb", "mib"}, 0x1p20},
                             {{"g", "gi", "gb", "gib"}, 0x1p30},
                             {{"t", "ti", "tb", "tib"}, 0x1p40}});
}

std::optional<Duration> parse_duration(std::string_view text) {
  const auto nanoseconds =
      parse_scaled(text, {{{"us", "µs", "usec", "microsecond", "microseconds"}, 1e3},
                          {{"ms", "msec", "millisecond", "milliseconds"}, 1e6},
                          {{"", "s", "sec", "secs", "second", "seconds"}, 1e9},
                          {{"m", "min", "mins", "minute", "minutes"}, 6e10},
                          {{"h", "hr", "hrs", "hour", "hours"}, 36e11}});
  if (!nanoseconds) return std::nullopt;
  return Duration(*nanoseconds);
}

std::optional<bool> parse_boolean(std::string_view text) {
  if (is_one_of(trim(text), {"1", "yes", "true", "on"})) return true;
  if (is_one_of(trim(text), {"0", "no", "false", "off"})) return false;
  return std::nullopt;
}

bool means_any(std::string_view text) {
  return is_one_of(trim(text), {"all", "any"});
}

}  // namespace weft
