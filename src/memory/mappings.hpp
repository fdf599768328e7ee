#pragma once

#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "memory/range.hpp"

namespace weft::memory {

struct Mapping {
  Range range;
  bool private_anonymous = false;

  bool operator==(const Mapping&) const = default;
};

// This process's mappings. Not thread-safe.
class Mappings {
 public:
  Mappings();  // throws Error

  // The mappings that overlap `range`, whole and in order.
  std::vector<Mapping> overlapping(Range range) const;

  // The same from the text of /proc/self/maps, which is all that Linux before 6.11 offers.
  std::vector<Mapping> read_overlapping(Range range) const;

 private:
  std::optional<std::vector<Mapping>> query_overlapping(Range range) const;

  Descriptor file_;
};

}  // namespace weft::memory
