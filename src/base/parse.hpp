// Values as people type them: any letter case, and spaces around and between the parts.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace weft {

std::string_view trim(std::string_view text);
bool equal_ignoring_case(std::string_view left, std::string_view right);

// Items separated by commas or spaces.
std::vector<std::string> split_list(std::string_view text);

std::optional<size_t> parse_count(std::string_view text);

// "65536", "64k", "4Mi", "64 KiB", "1.5 MB". Every unit is a power of 1024.
std::optional<size_t> parse_size(std::string_view text);

// "10" (seconds), "2.5s", "500 ms", "20us", "1m", "30 seconds".
std::optional<Duration> parse_duration(std::string_view text);

std::optional<bool> parse_boolean(std::string_view text);
bool means_any(std::string_view text);  // "all" or "any"

}  // namespace weft
