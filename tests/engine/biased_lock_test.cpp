#include "engine/progress/biased_lock.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace weft::engine {
namespace {

class BiasedLocks : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, BiasedLocks, testing::Bool());

TEST_P(BiasedLocks, LetOneInAtATime) {
  BiasedLock lock(GetParam());
  volatile uint64_t guarded = 0;
  std::atomic<uint64_t> outside_entries = 0;
  std::atomic<bool> done = false;
  const auto touch = [&] {
    for (int i = 0; i < 20; ++i) guarded = guarded + 1;
  };
  std::thread outsider([&] {
    for (int round = 0; round < 200; ++round) {
      if (round % 2 == 0) {
        const ControlLock control(lock);
        touch();
        ++outside_entries;
      } else if (const BackgroundLock background(lock); background) {
        touch();
        ++outside_entries;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    done = true;
  });
  uint64_t entries = 0;
  for (; !done; ++entries) {
    lock.lock();
    touch();
    lock.unlock();
  }
  outsider.join();
  EXPECT_EQ(uint64_t{guarded}, 20 * (entries + outside_entries));
}

TEST_P(BiasedLocks, TellTheNextCallerOfABackgroundLockButNotOfAControlLock) {
  BiasedLock lock(GetParam());
  const auto data_call = [&] {
    const bool was_revoked = lock.lock();
    lock.unlock();
    return was_revoked;
  };
  { const ControlLock control(lock); }
  EXPECT_FALSE(data_call());
  ASSERT_TRUE(BackgroundLock(lock));
  { const ControlLock control(lock); }
  EXPECT_TRUE(data_call());
  EXPECT_FALSE(data_call());
}

TEST_P(BiasedLocks, TellTheNextCallerOfABackgroundLockThatFailed) {
  BiasedLock lock(GetParam());
  EXPECT_FALSE(lock.lock());
  std::thread([&] { EXPECT_FALSE(BackgroundLock(lock)); }).join();
  lock.unlock();
  for (const bool told : {true, false}) {
    EXPECT_EQ(lock.lock(), told);
    lock.unlock();
  }
}

}  // namespace
}  // namespace weft::engine
