#pragma once

#include "cli/common/text.hpp"
#include "cli/top/endpoints.hpp"

namespace weft::cli::top {

using ShownEndpoints = std::vector<const EndpointView*>;

Strings screen_lines(const Endpoints& all, const ShownEndpoints& shown);
void print_json(const Endpoints& all, const ShownEndpoints& shown, const std::string& error);
void print_prometheus(const ShownEndpoints& shown);

}  // namespace weft::cli::top
