// fi_getinfo and its lists. An "entry" is one fi_info of such a list.
#pragma once

#include <vector>

#include "ofi/handles.hpp"

namespace weft::ofi {

inline constexpr uint32_t kApiVersion = FI_VERSION(1, 17);

struct InfoQuery {
  const char* node = nullptr;
  const char* service = nullptr;
  uint64_t flags = 0;
  uint32_t version = kApiVersion;
};

// Blank hints for one provider, or for all if the name is empty.
InfoPtr make_hints(const std::string& provider);

// Copies the entry without those that follow it.
InfoPtr copy_info(const fi_info* entry);

InfoPtr get_info(const fi_info* hints, const InfoQuery& query = {});      // throws CallError
InfoPtr try_get_info(const fi_info* hints, const InfoQuery& query = {});  // null on failure

std::vector<const fi_info*> entries_of(const InfoPtr& list);

std::vector<InfoPtr> copy_entries(const InfoPtr& list, auto keep) {
  std::vector<InfoPtr> copies;
  for (const fi_info* entry : entries_of(list)) {
    if (keep(*entry)) copies.push_back(copy_info(entry));
  }
  return copies;
}

// Every provider that libfabric has loaded, even one that finds no device.
std::vector<std::string> provider_names();

}  // namespace weft::ofi
