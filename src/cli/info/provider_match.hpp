// Which hint rules out a provider. libfabric only ever says "No data available", so this asks again
// with fewer hints. That works for any provider.
#pragma once

#include "cli/common/text.hpp"
#include "cli/info/hints.hpp"

namespace weft::cli::info {

struct ProviderMatch {
  std::string provider;
  std::string full_name;  // of its first entry that fits, such as "tcp;ofi_rxm"
  Strings domains;
  Strings ruled_out_by;  // hints, as on the command line
  std::string reason;    // empty if it fits

  bool fits() const { return reason.empty(); }
};

// Matches the hints against the providers named, or else all but those that only stack on others.
std::vector<ProviderMatch> match_providers(Strings providers, const std::vector<Hint>& hints);

}  // namespace weft::cli::info
