#include "cli/info/provider_match.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/providers.hpp"

namespace weft::cli::info {
namespace {

using Hints = std::vector<Hint>;

std::vector<ofi::InfoPtr> ask(const std::string& provider, const Hints& hints) {
  const ofi::InfoPtr asked = open_hints(provider);
  for (const Hint& hint : hints) hint.apply(*asked);
  // Several stock providers answer a domain's name with all of their domains.
  return ofi::copy_entries(find_entries(*asked), [&](const fi_info& entry) {
    const char* wanted = asked->domain_attr->name;
    const char* name = entry.domain_attr->name;
    return wanted == nullptr || (name != nullptr && std::string_view(name) == wanted);
  });
}

// Why the provider has no entry even without hints. Empty if it has one.
std::string why_absent(const std::string& provider, const Strings& loaded) {
  const Strings layers = split(provider, ';');
  if (!allowed_by_filter(layers.front())) return "hidden by FI_PROVIDER=" + get_env("FI_PROVIDER");
  try {
    if (provider == ofi::kWeft) weft_entries();
  } catch (const Error& error) {
    return error.what();
  }
  for (const std::string& layer : layers) {
    if (std::ranges::none_of(
            loaded, [&](const std::string& name) { return equal_ignoring_case(name, layer); })) {
      return fmt::format("libfabric {} has no provider '{}'", libfabric_version(), layer);
    }
  }
  return ask(provider, {}).empty() ? "finds no device on this host" : "";
}

Hints without(Hints hints, size_t index) {
  hints.erase(hints.begin() + static_cast<ptrdiff_t>(index));
  return hints;
}

// A minimal subset of the hints that still fails.
Hints least_conflict(const std::string& provider, Hints hints) {
  for (size_t index = hints.size(); index-- != 0;) {
    if (Hints fewer = without(hints, index); ask(provider, fewer).empty()) hints = std::move(fewer);
  }
  return hints;
}

// The hint's text and, for mode bits, those that the provider needs under the `others`.
std::string explained(const std::string& provider, const Hint& hint, const Hints& others) {
  if (!hint.lack) return hint.text();
  const auto entries = ask(provider, others);
  const std::string lack = entries.empty() ? "" : hint.lack(*entries.front());
  return lack.empty() ? hint.text() : fmt::format("{} (it needs {})", hint.text(), lack);
}

// Finds one conflict after another, until the hints that are left fit.
void find_conflicts(ProviderMatch& match, Hints hints) {
  Strings conflicts;
  while (!hints.empty() && ask(match.provider, hints).empty()) {
    const Hints conflict = least_conflict(match.provider, hints);
    if (conflict.empty()) break;
    Strings parts;
    for (size_t index = 0; index < conflict.size(); ++index) {
      const std::string text = conflict[index].text();
      match.ruled_out_by.push_back(text);
      parts.push_back(explained(match.provider, conflict[index], without(conflict, index)));
      std::erase_if(hints, [&](const Hint& hint) { return hint.text() == text; });
    }
    conflicts.push_back(join(parts, " together with "));
  }
  match.reason = "ruled out by " + join(conflicts, "; ");
}

ProviderMatch match_provider(const std::string& provider, const Hints& hints,
                             const Strings& loaded) {
  ProviderMatch match{.provider = provider, .reason = why_absent(provider, loaded)};
  if (!match.fits()) return match;
  const auto entries = ask(provider, hints);
  if (entries.empty()) {
    find_conflicts(match, hints);
    return match;
  }
  match.full_name = entries.front()->fabric_attr->prov_name;
  for (const ofi::InfoPtr& entry : entries) {
    if (const char* name = entry->domain_attr->name) add_once(match.domains, name);
  }
  return match;
}

}  // namespace

std::vector<ProviderMatch> match_providers(Strings providers, const Hints& hints) {
  const Strings loaded = ofi::provider_names();
  if (providers.empty()) {
    providers = {ofi::kWeft};
    for (const std::string& name : loaded) {
      if (!name.starts_with("ofi_") && !name.starts_with("off_")) add_once(providers, name);
    }
  }
  std::vector<ProviderMatch> matches;
  matches.reserve(providers.size());
  for (const std::string& provider : providers) {
    matches.push_back(match_provider(provider, hints, loaded));
  }
  return matches;
}

}  // namespace weft::cli::info
