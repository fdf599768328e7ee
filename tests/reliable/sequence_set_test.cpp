#include "reliable/sequence_set.hpp"

#include "reliable/simulator.hpp"

namespace weft::test {
namespace {

using Sequences = Simulation;

TEST_F(Sequences, TheSetAgreesWithABitmap) {
  constexpr uint64_t kFirst = 10;
  constexpr uint64_t kLimit = 200;
  for (int round = 0; round < 20; ++round) {
    reliable::SequenceSet set(kFirst);
    std::vector<bool> bits(kLimit + 20);
    std::fill_n(bits.begin(), kFirst, true);
    const auto random_run = [&] {
      const uint64_t begin = network.random() % kLimit;
      return reliable::Run{begin, begin + 1 + network.random() % 8};
    };
    const auto leading = [&](reliable::Run run, bool member) {
      uint64_t end = run.begin;
      while (end < run.end && bits[end] == member) ++end;
      return end - run.begin;
    };
    for (int step = 0; step < 150; ++step) {
      const reliable::Run added = random_run();
      set.insert(added);
      for (uint64_t sequence = added.begin; sequence < added.end; ++sequence) bits[sequence] = true;

      ASSERT_EQ(set.floor(), leading({0, bits.size()}, true));
      uint64_t previous_end = set.floor();
      for (const reliable::Run& run : set.runs()) {
        ASSERT_GT(run.begin, std::exchange(previous_end, run.end));
      }
      const reliable::Run asked = random_run();
      ASSERT_EQ(set.present(asked), leading(asked, true));
      ASSERT_EQ(set.absent(asked), leading(asked, false));
    }
  }
}

}  // namespace
}  // namespace weft::test
