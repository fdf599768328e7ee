#include "link/udp/carrier_choice.hpp"

#include <gtest/gtest.h>

#include "base/bytes.hpp"

namespace weft::test {
namespace {

class CarrierTrials : public testing::Test {
 protected:
  struct Network {
    double udp;  // bytes a nanosecond
    double tcp;
    double sending = 0.5;  // UDP's share of the time
    double loss = 0;
    double copying = 0;          // TCP's share of the time
    bool tcp_loses_too = false;  // and then stalls after every 64 MiB
  };

  // Returns the mean rate.
  double run(const Network& network, Duration time) {
    uint64_t bytes = 0;
    tcp_bytes = 0;
    for (Duration passed{}; passed < time; bytes += kMiB) {
      const bool tcp = trials.uses_tcp();
      Duration busy(static_cast<int64_t>(kMiB / (tcp ? network.tcp : network.udp)));
      if (tcp && network.tcp_loses_too && ++lossy_mebibytes % 64 == 0) busy += 20ms;
      const double loss = !tcp || network.tcp_loses_too ? network.loss : 0;
      const auto sending = std::chrono::duration_cast<Duration>(busy * (tcp ? 0 : network.sending));
      const auto copying = std::chrono::duration_cast<Duration>(busy * (tcp ? network.copying : 0));
      trials.add({kMiB, static_cast<uint64_t>(kMiB * loss), busy, sending, 0, copying}, false,
                 20us);
      passed += busy;
      tcp_bytes += tcp ? kMiB : 0;
    }
    return static_cast<double>(bytes) / static_cast<double>(time.count());
  }

  link::udp::CarrierTrials trials;
  uint64_t tcp_bytes = 0;
  uint64_t lossy_mebibytes = 0;
};

TEST_F(CarrierTrials, FindTheFasterAtLittleCostAndFollowAChange) {
  for (const Network network : {Network{1, 6}, Network{6, 1}, Network{4, 5}, Network{5, 0.1}}) {
    run(network, 2s);
    EXPECT_EQ(trials.tcp_is_faster(), network.tcp > network.udp);
    EXPECT_GT(run(network, 20s), 0.97 * std::max(network.udp, network.tcp));
  }
}

TEST_F(CarrierTrials, APeerThatPausesNowAndThenDoesNotSpoilTheChoice) {
  int on_tcp = 0;
  for (int pauses = 0; pauses < 200; ++pauses) {
    run({5, 6}, 37ms);
    trials.add({kMiB, 0, 25ms, 0s}, false, 20us);
    on_tcp += trials.tcp_is_faster() ? 1 : 0;
  }
  EXPECT_GT(on_tcp, 180);
}

TEST_F(CarrierTrials, APauseInTheFirstTrialDoesNotPutTcpOff) {
  while (!trials.uses_tcp()) run({4, 5}, 1ns);
  run({4, 5}, 4ms);
  trials.add({kMiB, 0, 10ms, 0s}, false, 20us);
  run({4, 5}, 20ms);
  EXPECT_TRUE(trials.tcp_is_faster());
}

TEST_F(CarrierTrials, TcpIsNotTriedWhereTheNetworkIsTheLimitUnlessItDropsUdp) {
  run({0.1, 0.2, 0.02}, 60s);
  EXPECT_EQ(tcp_bytes, 0U);
  run({0.01, 0.2, 0.02, 0.3}, 5s);
  EXPECT_TRUE(trials.tcp_is_faster());
}

TEST_F(CarrierTrials, AFailureOfTcpPutsItOffForAWhile) {
  run({1, 6}, 100ms);
  trials.on_tcp_failed(20ms);
  run({1, 6}, 1s);
  EXPECT_EQ(tcp_bytes, 0U);
  run({1, 6}, 1s);
  EXPECT_TRUE(trials.tcp_is_faster());
}

TEST_F(CarrierTrials, RareInterruptionsKeepTcpAndFrequentOnesDoNot) {
  for (int i = 0; i < 20; ++i) {
    run({1, 6}, 300ms);
    trials.on_tcp_interrupted(10ms);
    ASSERT_TRUE(trials.tcp_is_faster()) << i;
  }
  for (int i = 0; i < 8; ++i) {
    run({1, 6}, 20ms);
    trials.on_tcp_interrupted(10ms);
  }
  EXPECT_FALSE(trials.uses_tcp());
}

TEST_F(CarrierTrials, WhatThePeerSendsMeanwhileCounts) {
  for (int i = 0; i < 1000; ++i) {
    const bool tcp = trials.uses_tcp();
    trials.add({kMiB, 0, tcp ? 300us : 200us, 200us, tcp ? kMiB : 0}, false, 20us);
  }
  EXPECT_TRUE(trials.tcp_is_faster());
}

TEST_F(CarrierTrials, AChangeOfTheProgramsTrafficIsNoReasonToLeaveTcp) {
  run({4, 6}, 1s);
  for (int i = 0; i < 100; ++i) {
    run({8, 12}, 47ms);
    ASSERT_TRUE(trials.tcp_is_faster()) << i;
    run({4, 6}, 43ms);
    ASSERT_TRUE(trials.tcp_is_faster()) << i;
  }
}

TEST_F(CarrierTrials, TcpAtFullLoadGivesWayOnlyToMuchFasterUdp) {
  run({.udp = 4, .tcp = 6, .copying = 0.9}, 1s);
  run({.udp = 8, .tcp = 6, .copying = 0.9}, 20s);
  EXPECT_TRUE(trials.tcp_is_faster());
  run({.udp = 6, .tcp = 1.5, .copying = 0.9}, 20s);
  EXPECT_FALSE(trials.tcp_is_faster());
}

TEST_F(CarrierTrials, UnderLossTcpMustWinByFar) {
  const Network clean{.udp = 4.5, .tcp = 6, .copying = 0.8};
  Network lossy = clean;
  lossy.loss = 0.01;
  lossy.tcp_loses_too = true;
  for (int turn = 0; turn < 2; ++turn) {
    run(clean, 2s);
    EXPECT_TRUE(trials.tcp_is_faster());
    EXPECT_GT(run(lossy, 2s), 0.9 * lossy.udp);
  }
  lossy.udp = 1;
  run(lossy, 20s);
  EXPECT_TRUE(trials.tcp_is_faster());
}

TEST(CarrierChoice, ReadsTryTcpAsSoonAsFramesDo) {
  link::udp::CarrierChoice::Totals totals{.frames_under_way = true, .round_trip = 20us};
  link::udp::CarrierChoice choice(totals);
  Time now{1h};
  for (int count = 0; count < 100 && !choice.frames_use_tcp(); ++count) {
    EXPECT_FALSE(choice.reads_use_tcp());
    choice.on_batch(200us, now);
    totals.delivered += kMiB;
    choice.update(totals, now += 250us);
  }
  EXPECT_TRUE(choice.reads_use_tcp());
}

TEST(CarrierChoice, ATrialOfReadsEndsThoughPayloadsWereOfferedManyTimes) {
  link::udp::CarrierChoice::Totals totals{.stream_open = true, .round_trip = 20us};
  link::udp::CarrierChoice choice(totals);
  Time now{1h};
  size_t read = 0;
  for (int count = 0; count < 1000; ++count) {
    const bool tcp = choice.reads_use_tcp();
    totals.reads_under_way = tcp;
    totals.frames_under_way = !tcp;
    choice.update(totals, now);
    if (tcp) {
      choice.on_read(kMiB);
      ++read;
    } else {
      for (int tries = 0; tries < 10; ++tries) choice.on_not_exposed(kMiB);
      choice.on_batch(200us, now);
      totals.delivered += kMiB;
    }
    choice.update(totals, now += tcp ? 500us : 250us);
  }
  EXPECT_GT(read, 0U);
  EXPECT_LT(read, 50U);
}

}  // namespace
}  // namespace weft::test
