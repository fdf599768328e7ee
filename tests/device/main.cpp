// What the behaviour suite cannot see of device memory: which way the bytes take, the drivers'
// rules, faults, dmabufs and the commands. It runs on the stand-ins in tests/rigs/gpu.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "device/fixture.hpp"

int main(int count, char** arguments) try {
  setenv("FI_PROVIDER_PATH", WEFT_PROVIDER_PATH, 1);
  setenv("FI_PROVIDER", "weft", 1);
  if (const char* runtime = std::getenv("WEFT_TEST_MEMORY"); runtime != nullptr && *runtime != 0) {
    const weft::behaviour::StandIn inherited(runtime);
  }
  if (const std::optional<int> status = weft::behaviour::run_role(count, arguments)) {
    return *status;
  }
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::fprintf(stderr, "device_test: %s\n", error.what());
  return 1;
}
