#include "cli/info/provider_match.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"
#include "cli/common/variables.hpp"

namespace weft::cli::info {
namespace {

using Hints = std::vector<Hint>;

// Several stock providers answer a domain's name with all of their domains.
ofi::InfoPtr only_on(std::string_view domain, ofi::InfoPtr entries) {
  fi_info* first = entries.release();
  for (fi_info** place = &first; *place != nullptr;) {
    fi_info* entry = *place;
    if (entry->domain_attr->name != nullptr && entry->domain_attr->name == domain) {
      place = &entry->next;
    } else {
      *place = std::exchange(entry->next, nullptr);
      fi_freeinfo(entry);
    }
  }
  return ofi::InfoPtr(first);
}

ofi::InfoPtr ask(const std::string& provider, const Hints& hints) {
  const ofi::InfoPtr asked = open_hints(provider);
  for (const Hint& hint : hints) hint.apply(*asked);
  ofi::InfoPtr entries = find_entries(*asked);
  const char* domain = asked->domain_attr->name;
  return domain != nullptr ? only_on(domain, std::move(entries)) : std::move(entries);
}

// Why it has no entry whatever the hints. Empty if it has.
std::string absence(const std::string& provider, const Strings& loaded) {
  const Strings layers = split(provider, ';');
  if (!allowed_by_filter(layers.front()))
    return "hidden by FI_PROVIDER=" + inherited("FI_PROVIDER");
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
  return ask(provider, {}) ? "" : "finds no device on this host";
}

Hints without(Hints hints, size_t index) {
  hints.erase(hints.begin() + static_cast<ptrdiff_t>(index));
  return hints;
}

// Some that still fail together, and of which none can be spared.
Hints least_conflict(const std::string& provider, Hints hints) {
  for (size_t index = hints.size(); index-- != 0;) {
    if (Hints fewer = without(hints, index); !ask(provider, fewer)) hints = std::move(fewer);
  }
  return hints;
}

// The hint, and for one that tolerates too little, what the provider needs beside `others`.
std::string explained(const std::string& provider, const Hint& hint, const Hints& others) {
  const ofi::InfoPtr entries = hint.lack ? ask(provider, others) : nullptr;
  const std::string lack = entries ? hint.lack(*entries) : "";
  return lack.empty() ? hint.text() : fmt::format("{} (it needs {})", hint.text(), lack);
}

// Finds one conflict after another, until the hints that are left fit.
void blame(Verdict& verdict, Hints hints) {
  Strings conflicts;
  while (!hints.empty() && !ask(verdict.provider, hints)) {
    const Hints conflict = least_conflict(verdict.provider, hints);
    if (conflict.empty()) break;
    Strings parts;
    for (size_t index = 0; index < conflict.size(); ++index) {
      const std::string text = conflict[index].text();
      verdict.culprits.push_back(text);
      parts.push_back(explained(verdict.provider, conflict[index], without(conflict, index)));
      std::erase_if(hints, [&](const Hint& hint) { return hint.text() == text; });
    }
    conflicts.push_back(join(parts, " together with "));
  }
  verdict.reason = "ruled out by " + join(conflicts, "; ");
}

Verdict judge_one(const std::string& provider, const Hints& hints, const Strings& loaded) {
  Verdict verdict{.provider = provider, .reason = absence(provider, loaded)};
  if (!verdict.fits()) return verdict;
  const ofi::InfoPtr entries = ask(provider, hints);
  if (!entries) {
    blame(verdict, hints);
    return verdict;
  }
  verdict.full_name = entries->fabric_attr->prov_name;
  for (const fi_info* entry : ofi::entries_of(entries)) {
    if (const char* name = entry->domain_attr->name) add_once(verdict.domains, name);
  }
  return verdict;
}

}  // namespace

std::vector<Verdict> judge(Strings providers, const Hints& hints) {
  const Strings loaded = ofi::provider_names();
  if (providers.empty()) {
    providers = {ofi::kWeft};
    for (const std::string& name : loaded) {
      if (!name.starts_with("ofi_") && !name.starts_with("off_")) add_once(providers, name);
    }
  }
  std::vector<Verdict> verdicts;
  verdicts.reserve(providers.size());
  for (const std::string& provider : providers) {
    verdicts.push_back(judge_one(provider, hints, loaded));
  }
  return verdicts;
}

}  // namespace weft::cli::info
