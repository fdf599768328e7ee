#include "cli/info/command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/common/json.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/table.hpp"
#include "cli/common/text.hpp"
#include "cli/common/variables.hpp"
#include "cli/info/overview.hpp"
#include "cli/info/provider_match.hpp"

namespace weft::cli::info {
namespace {

std::string failure_of(const std::vector<ProviderMatch>& matches) {
  if (std::ranges::any_of(matches, &ProviderMatch::fits)) return {};
  if (matches.size() > 1) return "no provider fits these hints";
  return fmt::format("{} does not fit: {}", matches.front().provider, matches.front().reason);
}

void print_matches(const std::vector<ProviderMatch>& matches) {
  Table table({"provider", "fits", "why"});
  for (const ProviderMatch& one : matches) {
    const std::string layers = one.full_name == one.provider ? "" : "as " + one.full_name + " ";
    table.add({one.provider,
               {one.fits() ? "yes" : "no", one.fits() ? Style::kGreen : Style::kRed},
               one.fits() ? layers + "on " + join(one.domains, ", ") : one.reason});
  }
  table.print();
}

Json json_of(const ProviderMatch& one) {
  return Json::object({{"provider", one.provider},
                       {"fits", one.fits()},
                       {"provider_full_name", Json::or_null(one.full_name)},
                       {"domains", Json::strings(one.domains)},
                       {"ruled_out_by", Json::strings(one.ruled_out_by)},
                       {"reason", Json::or_null(one.reason)}});
}

struct {
  Strings providers;
  std::vector<Hint> hints;
  bool json = false;
} args;

int run() {
  const bool overview = args.hints.empty() && args.providers.empty();
  overview ? use_own_plugin_unfiltered() : use_own_plugin();
  warn_of_unknown_variables();
  if (overview) return conclude(print_overview(args.json));
  const std::vector<ProviderMatch> matches = match_providers(args.providers, args.hints);
  const std::string error = failure_of(matches);
  args.json ? print_document(error, {{"providers", Json::array(matches, json_of)}})
            : print_matches(matches);
  return conclude(error);
}

}  // namespace

Command command() {
  std::vector<Option> options = hint_options(args.hints);
  options.insert(options.begin(),
                 {"-p,--provider", "NAME", "Judge only this provider; it may be repeated",
                  [](Text name) { args.providers.push_back(parse_provider(name)); }});
  options.push_back(flag("--json", "Print one JSON document in place of the tables", args.json));
  return {.name = "info",
          .summary = "Show devices, limits and settings, or which hint rules out which provider",
          .examples =
              "  weft info\n"
              "  weft info --caps tagged,atomic --ep-type rdm\n"
              "  weft info -p shm --caps msg,remote_comm --mr-mode none --json",
          .options = options,
          .run = run};
}

}  // namespace weft::cli::info
