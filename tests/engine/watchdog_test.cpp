#include "engine/progress/watchdog.hpp"

#include <gtest/gtest.h>

namespace weft::engine {
namespace {

bool fires(const Watchdog& watchdog, Duration within) {
  return wait_readable(watchdog.fd(), Clock::now() + within);
}

TEST(Watchdog, FiresUnlessItIsFed) {
  Watchdog watchdog;
  watchdog.feed(Clock::now());
  EXPECT_TRUE(fires(watchdog, 60s));
  watchdog.feed(Clock::now() + 1h);
  EXPECT_FALSE(fires(watchdog, 0s));
}

TEST(Watchdog, HeldFramesBringItForward) {
  Watchdog watchdog;
  watchdog.feed(Clock::now() + 1h);
  watchdog.hurry();
  EXPECT_TRUE(fires(watchdog, 60s));
}

}  // namespace
}  // namespace weft::engine
