#pragma once

namespace weft::client {

// Offers this library's memory monitor to the registration caches of libfabric's own providers. It
// must come before their domain is opened. libfabric has one slot for that: if someone else has it,
// or there is no monitor to offer, nothing changes.
void export_monitor();

}  // namespace weft::client
