#include "behaviour/rig/resource_usage.hpp"

#include <dirent.h>
#include <malloc.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <stdexcept>

// Present only under a sanitizer, which replaces malloc.
extern "C" [[gnu::weak, gnu::visibility("default")]] size_t
__sanitizer_get_current_allocated_bytes();

namespace weft::behaviour {
namespace {

size_t count_entries(const char* path) {
  DIR* folder = opendir(path);
  if (folder == nullptr) throw std::runtime_error(std::string("cannot list ") + path);
  size_t count = 0;
  while (const dirent* entry = readdir(folder)) count += entry->d_name[0] != '.' ? 1 : 0;
  closedir(folder);
  return count;
}

}  // namespace

size_t open_descriptors() {
  return count_entries("/proc/self/fd");
}

size_t running_threads() {
  return count_entries("/proc/self/task");
}

size_t allocated_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return __sanitizer_get_current_allocated_bytes();
  }
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

size_t resident_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) return allocated_bytes();
  size_t mapped = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * static_cast<size_t>(getpagesize());
}

std::chrono::nanoseconds processor_time() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

std::vector<std::string> shared_mappings() {
  std::vector<std::string> paths;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find('/');
    if (path != std::string::npos && line.find(" rw-s ") < path) paths.push_back(line.substr(path));
  }
  return paths;
}

}  // namespace weft::behaviour
