#pragma once

#include <span>
#include <string>

#include <weft/transport.hpp>

#include "ofi/handles.hpp"
#include "topology/nic_choice.hpp"

namespace weft::client {

struct SelectedNic {
  const fi_info& info;
  std::string reason;
};

// One of a provider's entries, by the options and by where the process runs.
SelectedNic choose_nic(std::span<const ofi::InfoPtr> entries, const Options& options,
                       topology::Process process);

}  // namespace weft::client
