// What libweft has asked of PMIx. This program's own PMIx calls, which it binds to, note that.
#pragma once

#include <cstdint>
#include <set>

namespace weft::library_test {

struct PmixWatch {
  int collecting_fences = 0;  // those that bring every rank's data to every host
  std::set<uint32_t> ranks_read;
};

inline thread_local PmixWatch pmix_watch;

}  // namespace weft::library_test
