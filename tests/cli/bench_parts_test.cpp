#include <gtest/gtest.h>

#include "cli/bench/payload.hpp"
#include "cli/bench/statistics.hpp"

namespace weft::cli::bench {
namespace {

TEST(Payload, AFullCheckSeesEveryByte) {
  for (const size_t size : {1, 7, 8, 9, 16, 43}) {
    std::vector<std::byte> data(size);
    write_payload(data.data(), size, 5, Check::kEveryByte);
    EXPECT_TRUE(is_payload(data.data(), size, 5, Check::kEveryByte));
    for (std::byte& byte : data) {
      byte ^= std::byte{0x10};
      EXPECT_FALSE(is_payload(data.data(), size, 5, Check::kEveryByte)) << size;
      byte ^= std::byte{0x10};
    }
  }
}

TEST(Payload, StampsTellAPayloadFromTheOneAWindowEarlier) {
  for (const size_t size : {1, 8, 4096}) {
    std::vector<std::byte> data(size);
    write_payload(data.data(), size, 1, Check::kStamps);
    EXPECT_TRUE(is_payload(data.data(), size, 1, Check::kStamps));
    EXPECT_FALSE(is_payload(data.data(), size, 1 + 64, Check::kStamps));
    data.back() ^= std::byte{1};
    EXPECT_FALSE(is_payload(data.data(), size, 1, Check::kStamps));
  }
}

TEST(Statistics, PercentilesAreWithinATenthOfAPercent) {
  for (const uint64_t step : {1, 3, 1'000'003}) {
    Histogram histogram;
    for (uint64_t rank = 1000; rank != 0; --rank) histogram.add(rank * step);
    for (const double rank : {500, 990, 999, 1000}) {
      const double exact = rank * static_cast<double>(step);
      EXPECT_NEAR(histogram.percentile(rank / 1000), exact, exact < 1024 ? 0 : exact / 1000);
    }
  }
}

TEST(Statistics, MedianOfOddAndEvenCounts) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

}  // namespace
}  // namespace weft::cli::bench
