// What a user of libfabric's public API can see of Weft, with the same cases on every link.
// The expectations come from libfabric's man pages and from Weft's own promises.
#include <gtest/gtest.h>

#include <cstdlib>

#include "behaviour/rig/process.hpp"

int main(int count, char** arguments) {
  setenv("FI_PROVIDER_PATH", WEFT_PROVIDER_PATH, 1);
  setenv("FI_PROVIDER", "weft", 1);
  if (const std::optional<int> status = weft::behaviour::run_role(count, arguments)) {
    return *status;
  }
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
