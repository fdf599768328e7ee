#include "base/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/descriptor.hpp"

namespace weft {

std::string read_file(const std::string& path) {
  const Descriptor file =
      Descriptor::open([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string text;
  char block[4096];
  for (ssize_t size = 0; file && (size = ::read(file.get(), block, sizeof block)) > 0;) {
    text.append(block, static_cast<size_t>(size));
  }
  return text;
}

std::string read_line(const std::string& path) {
  const std::string text = read_file(path);
  return text.substr(0, text.find('\n'));
}

std::vector<std::string> list_folder(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  std::vector<std::string> names;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace weft
