#include "memory/mappings.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "base/error.hpp"

namespace weft::memory {
namespace {

// PROCMAP_QUERY's argument, which older kernel headers lack. The kernel accepts a prefix of it.
struct MappingQuery {
  uint64_t size = sizeof(MappingQuery);
  uint64_t flags = 0x10;  // the mapping that covers the address, or else the next
  uint64_t address = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t permissions = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
};
constexpr unsigned long kQueryMapping = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
constexpr uint64_t kSharedMapping = 0x8;

std::optional<Mapping> parse_mapping(const std::string& line) {
  Range range;
  char sharing = 0;
  uint64_t inode = 0;
  if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64, &range.begin,
                  &range.end, &sharing, &inode) != 4) {
    return std::nullopt;
  }
  const bool anonymous = inode == 0 || line.ends_with(" /anon_hugepage (deleted)");
  return Mapping{range, sharing == 'p' && anonymous};
}

}  // namespace

Mappings::Mappings()
    : file_(Descriptor::open([] { return ::open("/proc/self/maps", O_RDONLY | O_CLOEXEC); })) {
  if (!file_) throw_errno("cannot open /proc/self/maps");
}

std::vector<Mapping> Mappings::overlapping(Range range) const {
  std::optional<std::vector<Mapping>> found = query_overlapping(range);
  return found ? std::move(*found) : read_overlapping(range);
}

std::optional<std::vector<Mapping>> Mappings::query_overlapping(Range range) const {
  std::vector<Mapping> found;
  for (uintptr_t next = range.begin; next < range.end; next = found.back().range.end) {
    MappingQuery query{.address = next};
    if (ioctl(file_.get(), kQueryMapping, &query) != 0) {
      if (errno == ENOENT) break;
      return std::nullopt;
    }
    if (query.begin >= range.end) break;
    const bool is_private = (query.permissions & kSharedMapping) == 0;
    // Anonymous huge pages belong to a hidden file, which only its name tells from a real one.
    if (is_private && query.page_size > uint64_t(getpagesize())) return std::nullopt;
    found.push_back({{query.begin, query.end}, is_private && query.inode == 0});
  }
  return found;
}

std::vector<Mapping> Mappings::read_overlapping(Range range) const {
  std::vector<Mapping> found;
  std::array<char, 2048> chunk;  // the kernel formats only as many lines as are read
  std::string line;
  ssize_t size = 0;
  for (off_t at = 0; (size = pread(file_.get(), chunk.data(), chunk.size(), at)) > 0; at += size) {
    for (const char letter : std::string_view(chunk.data(), static_cast<size_t>(size))) {
      if (letter != '\n') {
        line += letter;
        continue;
      }
      const std::optional<Mapping> mapping = parse_mapping(line);
      line.clear();
      if (!mapping) continue;
      if (mapping->range.overlaps(range)) found.push_back(*mapping);
      if (mapping->range.end >= range.end) return found;
    }
  }
  return found;
}

}  // namespace weft::memory
