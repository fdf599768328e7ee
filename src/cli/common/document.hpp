// What a command prints for --json.
#pragma once

#include <string>
#include <vector>

#include "cli/common/json.hpp"

namespace weft::cli {

// The fields that every document has, then the command's own. `error` is empty on success.
void print_document(const std::string& error, const std::vector<Json::Member>& report = {});

}  // namespace weft::cli
