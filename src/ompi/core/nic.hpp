#pragma once

#include "link/options.hpp"

namespace weft::ompi {

// For Weft's first interface or, of several like it, the one nearest to this rank. Throws Error.
link::LinkOptions options_on_nearest_nic(const Settings& settings);

}  // namespace weft::ompi
