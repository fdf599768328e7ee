#include "engine/progress/biased_lock.hpp"

#include <gtest/gtest.h>

#include <thread>

namespace weft::engine {
namespace {

class Gates : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, Gates, testing::Bool());

TEST_P(Gates, LetOneInAtATime) {
  Gate gate(GetParam());
  volatile uint64_t guarded = 0;
  std::atomic<uint64_t> outside_entries = 0;
  std::atomic<bool> done = false;
  const auto touch = [&] {
    for (int i = 0; i < 20; ++i) guarded = guarded + 1;
  };
  std::thread outsider([&] {
    for (int round = 0; round < 200; ++round) {
      if (round % 2 == 0) {
        const Gate::Intrusion intrusion(gate);
        touch();
        ++outside_entries;
      } else if (gate.try_borrow()) {
        const Gate::Loan loan(gate);
        touch();
        ++outside_entries;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    done = true;
  });
  uint64_t entries = 0;
  for (; !done; ++entries) {
    static_cast<void>(gate.enter());
    touch();
    gate.leave();
  }
  outsider.join();
  EXPECT_EQ(uint64_t{guarded}, 20 * (entries + outside_entries));
}

TEST_P(Gates, TellTheFirstCallerBackOfALoanButNotOfAnIntrusion) {
  Gate gate(GetParam());
  const auto visit = [&] {
    const bool was_lent = gate.enter();
    gate.leave();
    return was_lent;
  };
  { const Gate::Intrusion intrusion(gate); }
  EXPECT_FALSE(visit());
  ASSERT_TRUE(gate.try_borrow());
  { const Gate::Loan loan(gate); }
  { const Gate::Intrusion intrusion(gate); }
  EXPECT_TRUE(visit());
  EXPECT_FALSE(visit());
}

TEST_P(Gates, TellTheNextCallerOfAHelperThatWasTurnedAway) {
  Gate gate(GetParam());
  EXPECT_FALSE(gate.enter());
  std::thread([&] { EXPECT_FALSE(gate.try_borrow()); }).join();
  gate.leave();
  for (const bool told : {true, false}) {
    EXPECT_EQ(gate.enter(), told);
    gate.leave();
  }
}

}  // namespace
}  // namespace weft::engine
