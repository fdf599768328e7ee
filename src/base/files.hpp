// Small files such as those of /proc and /sys, which may vanish at any time.
#pragma once

#include <string>
#include <vector>

namespace weft {

// Each returns nothing if the path cannot be read.
std::string read_file(const std::string& path);
std::string read_line(const std::string& path);                 // the first, without its newline
std::vector<std::string> list_folder(const std::string& path);  // the names, sorted

}  // namespace weft
