#include "cli/common/command.hpp"

#include <fmt/core.h>

#include <cctype>

#include "base/parse.hpp"

namespace weft::cli {

std::string parse_provider(std::string_view text) {
  constexpr size_t kLongest = 63;
  std::string name(trim(text));
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xff));
  if (name.empty() || name.size() > kLongest || std::isalpha(name.front() & 0xff) == 0 ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-;") != std::string::npos) {
    throw UsageError("expected a provider's name, such as weft, tcp or 'tcp;ofi_rxm'");
  }
  return name;
}

std::string parse_host(std::string_view text) {
  if (trim(text).empty()) throw UsageError("expected a host name or an IP address");
  return std::string(trim(text));
}

size_t parse_count_within(std::string_view text, size_t least, size_t most) {
  const std::optional<size_t> count = parse_count(text);
  if (!count || *count < least || *count > most) {
    throw UsageError(fmt::format("expected a whole number from {} to {}", least, most));
  }
  return *count;
}

uint16_t parse_port(std::string_view text) {
  return parse_count_within(text, 0, UINT16_MAX);
}

Duration parse_period(std::string_view text) {
  const std::optional<Duration> period = parse_duration(text);
  if (!period || *period < 1ms || *period > 1h) {
    throw UsageError("expected a time from 1ms to 1h, such as 500ms or 2s");
  }
  return *period;
}

}  // namespace weft::cli
