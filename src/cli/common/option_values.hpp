// Values that several subcommands take. Each parser throws UsageError with the accepted forms.
#pragma once

#include <string>
#include <string_view>

#include "base/time.hpp"

namespace weft::cli {

// One provider, such as "weft" or "tcp;ofi_rxm", in lower case.
std::string parse_provider(std::string_view text);

std::string parse_host(std::string_view text);

size_t parse_count_within(std::string_view text, size_t least, size_t most);

// From 1 ms to an hour.
Duration parse_period(std::string_view text);

}  // namespace weft::cli
