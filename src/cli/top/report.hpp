// Prints the `shown` endpoints for people, for scripts or for Prometheus.
#pragma once

#include <string>
#include <vector>

#include "cli/top/endpoints.hpp"

namespace weft::cli::top {

using Chosen = std::vector<const EndpointView*>;

std::vector<std::string> screen_lines(const Survey& survey, const Chosen& chosen);
void print_json(const Survey& survey, const Chosen& chosen, const std::string& error);
void print_prometheus(const Chosen& chosen);

}  // namespace weft::cli::top
