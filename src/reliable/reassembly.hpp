#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "wire/packet.hpp"

namespace weft::reliable {

// Joins the fragments of datagrams that proved too long for their path. It holds a few datagrams at
// a time, and drops the oldest for a new one: the sender repeats all fragments of what is not
// acknowledged.
class Reassembly {
 public:
  // The datagram's frames if this fragment completes them, and otherwise nothing.
  std::vector<std::byte> add(const wire::Fragment& fragment);

  void clear() { partials_ = std::vector<Partial>(); }

 private:
  struct Partial {
    uint32_t sequence;
    uint32_t missing;  // a bit for each fragment
    std::vector<std::byte> bytes;
  };

  std::vector<Partial> partials_;
};

}  // namespace weft::reliable
