#pragma once

#include <string>

namespace weft::cli::doctor {

// False only if the kernel says that the interface does not segment UDP.
bool segments_udp(const std::string& interface);

}  // namespace weft::cli::doctor
