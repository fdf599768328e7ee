#include <gtest/gtest.h>

#include "link/shm/copy_method_chooser.hpp"

namespace weft::link::shm {
namespace {

// What a mebibyte costs each way, on a machine that exists only here.
struct Machine {
  Duration filling;
  Duration draining;
  Duration reading;
};

class ShmCopyMethod : public testing::Test {
 protected:
  // The time that many transfers take, over what the faster way alone would.
  double slowdown(const Machine& machine) {
    constexpr int kTransfers = 20000;
    const Duration by_chunks = std::max(machine.filling, machine.draining);
    const Duration directly = machine.reading / 2;
    Duration total{};
    for (int i = 0; i < kTransfers; ++i) {
      if (chooser.prefers_direct(kMiB, filling.get())) {
        chooser.reading.add(directly, kMiB / 2);
        total += directly;
      } else {
        filling.add(machine.filling, kMiB);
        chooser.draining.add(machine.draining, kMiB);
        total += by_chunks;
      }
    }
    return std::chrono::duration<double>(total) / (kTransfers * std::min(by_chunks, directly));
  }

  CopyCost filling;
  CopyMethodChooser chooser;
};

TEST_F(ShmCopyMethod, ChunksWinWherePinningIsSlow) {
  EXPECT_LT(slowdown({30us, 30us, 400us}), 1.02);
}

TEST_F(ShmCopyMethod, DirectCopiesWinWhereEitherSideIsSlowWithChunks) {
  EXPECT_LT(slowdown({300us, 30us, 100us}), 1.02);
  EXPECT_LT(slowdown({30us, 300us, 100us}), 1.02);
}

TEST_F(ShmCopyMethod, TheChoiceFollowsAChange) {
  slowdown({300us, 300us, 100us});
  EXPECT_LT(slowdown({20us, 20us, 100us}), 1.1);
  EXPECT_LT(slowdown({300us, 300us, 100us}), 1.1);
}

TEST_F(ShmCopyMethod, OneLostCoreChangesNothing) {
  slowdown({30us, 30us, 100us});
  chooser.draining.add(10ms, kMiB);
  EXPECT_LT(chooser.draining.get(), chooser.reading.get() / 2);
}

// The share of many chunks that are filled with streaming stores.
double streamed_share(FillingCosts& costs, Duration ordinary, Duration streaming) {
  constexpr size_t kChunks = 60000;
  int streamed = 0;
  size_t last_streamed = 0;  // a chunk that was streamed is in no cache
  for (size_t i = 0; i < kChunks; ++i) {
    const bool streams = costs.choose_streaming();
    if (streams) last_streamed = i;
    const Duration cached = i - last_streamed > kChunkCount ? ordinary : 3 * streaming;
    if (i % kTimedChunk == 0) costs.add(streams, streams ? streaming : cached, 32 * kKiB);
    streamed += streams ? 1 : 0;
  }
  return 1.0 * streamed / kChunks;
}

TEST(ShmFilling, StreamsOnlyWhileThatIsFarCheaper) {
  FillingCosts costs;
  EXPECT_LT(streamed_share(costs, 2us, 1500ns), 0.05);
  EXPECT_NEAR(streamed_share(costs, 6us, 2us), memory::kHasStreamingStores ? 1 : 0, 0.1);
  EXPECT_LT(streamed_share(costs, 1us, 2us), 0.1);
}

}  // namespace
}  // namespace weft::link::shm
