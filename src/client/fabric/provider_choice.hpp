#pragma once

#include <string_view>
#include <vector>

#include <weft/transport.hpp>

#include "client/fabric/handles.hpp"

namespace weft::client {

inline constexpr std::string_view kWeft = "weft";

inline bool has_mode(Mode mode, Mode part) {
  return (static_cast<int>(mode) & static_cast<int>(part)) != 0;
}

// Whether a name from a list stands for that provider: it is all of "verbs;ofi_rxm", or one layer.
bool names_provider(std::string_view name, std::string_view provider);

// Entries of the one provider that the options ask for, one or more for each NIC.
std::vector<Info> find_provider(const Options& options);

}  // namespace weft::client
