// The attributes that a caller asks for, compared with an offer. Names and addresses are in
// placement.hpp. Any attribute pointer of the caller's fi_info may be null.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>

#include "provider/info/offers.hpp"

namespace weft::provider {

// The first attribute that `offer` cannot meet, as "NAME: asked X, offered Y".
std::optional<std::string> find_unmet(const Offer& offer, const fi_info& asked,
                                      uint32_t api_version);

// The same for the attributes that libfabric added after 1.17. Only for fi_getinfo's hints, which
// libfabric has widened to its own layout.
std::optional<std::string> find_unmet_additions(const fi_info& asked, uint32_t api_version);

// Fills a fresh `entry` with what `offer` grants to hints that it meets.
void grant(const Offer& offer, const fi_info& asked, uint32_t api_version, fi_info& entry);

}  // namespace weft::provider
