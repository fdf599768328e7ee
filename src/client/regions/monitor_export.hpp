#pragma once

namespace weft::client {

// Offers this library's memory monitor to the registration caches of libfabric's own providers.
// Call it before their domain is opened. It does nothing if libfabric has imported another monitor,
// or if there is none to offer.
void export_monitor();

}  // namespace weft::client
