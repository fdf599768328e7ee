// Tries one direction of a path with a TCP connection, at a port that an endpoint could have.
#pragma once

#include <string>

#include "base/settings.hpp"
#include "cli/doctor/control_connection.hpp"

namespace weft::cli::doctor {

// Each side calls one of these, and both learn whether it connected. They throw Error.
bool dial_tcp_probe(ControlConnection& connection, const std::string& own,
                    const std::string& other);
bool await_tcp_probe(ControlConnection& connection, const std::string& own, PortRange ports);

}  // namespace weft::cli::doctor
