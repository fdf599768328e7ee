#include "client/fabric/provider_choice.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/parse.hpp"
#include "client/fabric/search_path.hpp"

namespace weft::client {
namespace {

using Names = std::vector<std::string>;

Info hints_for(const Options& options, const std::string& provider) {
  Info hints = copy_info(nullptr);
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  if (has_mode(options.mode, Mode::kOneSided)) {
    hints->caps |= FI_RMA | FI_ATOMIC;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  }
  if (has_mode(options.mode, Mode::kTwoSided)) {
    hints->caps |= FI_MSG;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  }
  fi_domain_attr& domain = *hints->domain_attr;
  domain.threading = options.contexts == 1 ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = FI_AV_TABLE;
  domain.mr_mode =
      FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_LOCAL | FI_MR_ENDPOINT;
  if (options.device_memory) {
    hints->caps |= FI_HMEM;
    domain.mr_mode |= FI_MR_HMEM;
  }
  if (!provider.empty()) hints->fabric_attr->prov_name = strdup(provider.c_str());
  return hints;
}

std::vector<Info> query(const fi_info& hints) {
  fi_info* first = nullptr;
  const int result = fi_getinfo(kFabricVersion, nullptr, nullptr, 0, &hints, &first);
  if (result != -FI_ENODATA) check(result, "list libfabric's providers");
  const Info list(first);
  std::vector<Info> entries;
  for (const fi_info* each = first; each != nullptr; each = each->next) {
    entries.push_back(copy_info(each));
  }
  return entries;
}

std::string provider_of(const Info& info) {
  return info->fabric_attr->prov_name;
}

void keep_provider(std::vector<Info>& entries, const std::string& provider) {
  std::erase_if(entries, [&](const Info& info) { return provider_of(info) != provider; });
}

bool listed(const Names& names, std::string_view provider) {
  return std::any_of(names.begin(), names.end(),
                     [&](const std::string& name) { return names_provider(name, provider); });
}

// The provider called exactly that, or else the first with such a layer.
std::vector<Info> entries_named(const Options& options, const std::string& name) {
  std::vector<Info> entries = query(*hints_for(options, name));
  std::erase_if(entries,
                [&](const Info& info) { return !names_provider(name, provider_of(info)); });
  const auto exact = std::find_if(entries.begin(), entries.end(), [&](const Info& info) {
    return equal_ignoring_case(name, provider_of(info));
  });
  if (!entries.empty()) {
    keep_provider(entries, provider_of(exact != entries.end() ? *exact : entries.front()));
  }
  return entries;
}

std::vector<Info> entries_without(const Options& options, const Names& excluded) {
  std::vector<Info> entries = query(*hints_for(options, ""));
  std::erase_if(entries, [&](const Info& info) { return listed(excluded, provider_of(info)); });
  if (!entries.empty()) keep_provider(entries, provider_of(entries.front()));
  return entries;
}

std::string_view provider_filter() {
  const char* filter = std::getenv("FI_PROVIDER");
  return filter != nullptr ? filter : "";
}

bool filter_hides_weft() {
  const std::string_view filter = provider_filter();
  const bool negated = filter.starts_with('^');
  return !filter.empty() && listed(split_list(filter.substr(negated ? 1 : 0)), kWeft) == negated;
}

[[noreturn]] void fail_to_find(const Options& options, const std::string& which) {
  const char* need = options.mode == Mode::kOneSided   ? "put, get and atomics"
                     : options.mode == Mode::kTwoSided ? "messages"
                                                       : "put, get, atomics and messages";
  fail(Code::kNoProvider, "no provider {} offers {}{} here{}; FI_LOG_LEVEL=info says why", which,
       need, options.device_memory ? " with device memory" : "",
       provider_filter().empty() ? "" : fmt::format(", with FI_PROVIDER={}", provider_filter()));
}

std::vector<Info> first_provider(const Options& options) {
  Names included = split_list(options.include);
  const Names excluded = split_list(options.exclude);
  if (!included.empty() && !excluded.empty()) {
    fail(Code::kInvalidArgument, "give providers to include ('{}') or to exclude ('{}'), not both",
         options.include, options.exclude);
  }
  offer_plugin();
  const bool by_default = included.empty() && !listed(excluded, kWeft) && !filter_hides_weft();
  if (by_default) included = {std::string(kWeft)};

  for (const std::string& name : included) {
    if (std::vector<Info> entries = entries_named(options, name); !entries.empty()) return entries;
    if (names_provider(name, kWeft) && !filter_hides_weft() && !plugin_is_loaded()) {
      fail(Code::kNoProvider, "{}", why_plugin_is_missing());
    }
  }
  if (!included.empty()) {
    fail_to_find(options, fmt::format("named '{}'", by_default ? kWeft : options.include));
  }
  if (std::vector<Info> entries = entries_without(options, excluded); !entries.empty()) {
    return entries;
  }
  fail_to_find(options, excluded.empty() ? "at all" : fmt::format("but '{}'", options.exclude));
}

}  // namespace

bool names_provider(std::string_view name, std::string_view provider) {
  if (equal_ignoring_case(name, provider)) return true;
  const size_t end = provider.find(';');
  return end != std::string_view::npos && (equal_ignoring_case(name, provider.substr(0, end)) ||
                                           names_provider(name, provider.substr(end + 1)));
}

std::vector<Info> find_provider(const Options& options) {
  std::vector<Info> entries = first_provider(options);
  if (entries.front()->domain_attr->max_ep_rx_ctx <= 1) return entries;

  // Peers may have scalable endpoints, whether or not this transport does.
  const std::string provider = provider_of(entries.front());
  const Info hints = hints_for(options, provider);
  hints->caps |= FI_NAMED_RX_CTX;
  std::vector<Info> naming = query(*hints);
  keep_provider(naming, provider);
  return naming.empty() ? std::move(entries) : std::move(naming);
}

}  // namespace weft::client
