// Gets libfabric to load the Weft plug-in that was installed with this library.
#pragma once

#include <string>

namespace weft::client {

// Sets FI_PROVIDER_PATH, unless it is set or libfabric would find the plug-in anyway. libfabric
// reads it once, so this must come before any other call.
void offer_plugin();

bool plugin_is_loaded();
std::string why_plugin_is_missing();

}  // namespace weft::client
