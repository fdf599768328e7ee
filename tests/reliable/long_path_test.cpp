// Paths with long round trips, jitter, reordering and loss. Rates and times are simulated.
#include <fmt/core.h>

#include "reliable/congestion/bbr.hpp"
#include "reliable/simulator.hpp"

namespace weft::test {
namespace {

using Algorithm = reliable::Congestion::Algorithm;

class LongPath : public Simulation {
 protected:
  void set_round_trip(Duration round_trip) {
    there.delay = back.delay = round_trip / 2;
    there.queue_limit = std::max(bytes_in(round_trip), 64 * kKiB);
  }

  size_t bytes_in(Duration time) const {
    return static_cast<size_t>(static_cast<double>(time.count()) * there.gigabits / 8);
  }

  End& add_sender() {
    End& end = join(near, machine(), there, back).left;
    end.send(uint64_t{1} << 40);
    return end;
  }

  // Of the cable's rate, of which headers take 5%.
  double share_of(const uint64_t& bytes, Duration time) {
    const uint64_t before = bytes;
    network.run_for(time);
    return gigabits(bytes - before, time) / there.gigabits;
  }

  static Algorithm algorithm_of(const End& end) {
    return end.connection.paths().routes()[0].congestion.algorithm();
  }

  Cable& there = network.cable({.gigabits = 0.05});
  Cable& back = network.cable();
  Machine& near = machine();
};

struct Trouble {
  const char* name;
  bool jitter;  // of a tenth of the round trip, each way
  bool reorders;
  double loss;
};

class Troubled : public LongPath, public testing::WithParamInterface<std::tuple<int, Trouble>> {};

TEST_P(Troubled, OneSenderFillsIt) {
  const auto [milliseconds, trouble] = GetParam();
  const Duration round_trip = milliseconds * 1ms;
  if (milliseconds == 1) there.gigabits = 0.2;
  set_round_trip(round_trip);
  for (Cable* cable : {&there, &back}) {
    cable->jitter = trouble.jitter ? round_trip / 10 : 0s;
    cable->reorders = trouble.reorders;
    cable->loss = trouble.loss;
  }
  End& end = add_sender();
  network.run_for(100ms + 20 * round_trip);
  EXPECT_GT(share_of(end.peer->received_bytes, 500ms + 25 * round_trip), 0.88 - trouble.loss);
  EXPECT_LT(retransmitted(near), 0.05 + trouble.loss);
}

INSTANTIATE_TEST_SUITE_P(
    , Troubled,
    testing::Combine(testing::Values(1, 20, 100),
                     testing::Values(Trouble{"jitter", true, false, 0},
                                     Trouble{"reordering", true, true, 0},
                                     Trouble{"loss", false, false, 0.01},
                                     Trouble{"heavy_loss", true, false, 0.05})),
    [](const auto& row) {
      return fmt::format("{}ms_{}", std::get<0>(row.param), std::get<1>(row.param).name);
    });

TEST_F(LongPath, ReorderedPacketsShareAcknowledgements) {
  there.gigabits = 0.2;
  set_round_trip(100ms);
  there.jitter = 10ms;
  there.reorders = true;
  add_sender();
  network.run_for(3s);
  EXPECT_LT(back.carried_packets, there.carried_packets / 8);
}

TEST_F(LongPath, AReceiverThatIsBehindDoesNotAnswerEachReorderedPacket) {
  there.gigabits = 0.2;
  set_round_trip(20ms);
  there.jitter = 200us;
  there.reorders = true;
  Machine& far = machine();
  join(near, far, there, back).left.send(uint64_t{1} << 40);
  network.run_for(500ms);
  far.away_until = network.now() + 10ms;
  const uint64_t before = back.carried_packets;
  network.run_for(10ms + 1us);
  EXPECT_LT(back.carried_packets - before, 20U) << "for about 170 packets";
  network.run_for(300us);
  EXPECT_GT(back.carried_packets, before);
}

TEST_F(LongPath, LatePacketsDoNotEndStartupForGood) {
  there.gigabits = 0.2;
  set_round_trip(20ms);
  there.reorders = true;
  End& end = add_sender();
  network.run_for(120ms);
  there.jitter = 15ms;
  network.run_for(20ms);
  there.jitter = 0s;
  network.run_for(400ms);
  EXPECT_GT(share_of(end.peer->received_bytes, 500ms), 0.88);
}

TEST(PathToACrowdedPeer, IsSoonKnownToBeLong) {
  const auto algorithm_after = [](Duration time, Duration round_trip) {
    const Time start{1h};
    reliable::Congestion congestion(round_trip, start);
    for (Time now = start; now <= start + time; now += 1ms)
      congestion.on_round_trip(round_trip, round_trip, 1000, now);
    return congestion.algorithm();
  };
  EXPECT_EQ(algorithm_after(20ms, 20ms), Algorithm::kBbr);
  EXPECT_EQ(algorithm_after(20ms, 2ms), Algorithm::kDelay) << "it may be the crowd's queue";
  EXPECT_EQ(algorithm_after(1s, 2ms), Algorithm::kBbr);
}

TEST_F(LongPath, ADeepQueueStaysShort) {
  set_round_trip(20ms);
  there.queue_limit = bytes_in(500ms);
  End& end = add_sender();
  network.run_for(1s);
  there.longest_queue = 0;
  EXPECT_GT(share_of(end.peer->received_bytes, 12s), 0.88);
  EXPECT_LT(there.longest_queue, bytes_in(30ms));
}

TEST_F(LongPath, AShallowQueueIsNotFlooded) {
  set_round_trip(50ms);
  there.queue_limit = bytes_in(5ms);
  End& end = add_sender();
  network.run_for(1s);
  const uint64_t overflows = there.overflows;
  EXPECT_GT(share_of(end.peer->received_bytes, 8s), 0.75);
  EXPECT_LT(there.overflows - overflows, there.carried_packets / 50);
}

TEST_F(LongPath, ItFollowsARateThatFallsAndRises) {
  set_round_trip(20ms);
  End& end = add_sender();
  for (const double rate : {0.05, 0.01, 0.05}) {
    there.gigabits = rate;
    network.run_for(6s);  // two cycles of probing
    const uint64_t overflows = there.overflows;
    EXPECT_GT(share_of(end.peer->received_bytes, 2s), 0.8) << rate;
    EXPECT_LT(there.overflows - overflows, 50U) << rate;
  }
}

TEST_F(LongPath, ALatecomerGetsItsShare) {
  set_round_trip(20ms);
  End& first = add_sender();
  network.run_for(2s);
  End& second = add_sender();
  network.run_for(6s);
  const uint64_t before = first.peer->received_bytes;
  EXPECT_GT(share_of(second.peer->received_bytes, 8s), 0.3);
  EXPECT_GT(gigabits(first.peer->received_bytes - before, 8s) / there.gigabits, 0.3);
}

class Rival : public LongPath, public testing::WithParamInterface<int> {};

TEST_P(Rival, NeitherStarvesBesideCubic) {
  set_round_trip(20ms);
  there.queue_limit = bytes_in(GetParam() * 1ms);
  CubicSender cubic(network, {&there}, back.delay);
  network.run_for(1s);
  End& end = add_sender();
  network.run_for(4s);
  const uint64_t before = cubic.delivered_bytes;
  EXPECT_GT(share_of(end.peer->received_bytes, 15s), 0.25);
  EXPECT_GT(gigabits(cubic.delivered_bytes - before, 15s) / there.gigabits, 0.25);
}

INSTANTIATE_TEST_SUITE_P(QueueMilliseconds, Rival, testing::Values(10, 20, 80),
                         testing::PrintToStringParamName());

TEST_F(LongPath, AnIdleRouteDropsItsControllerAndStartsAgain) {
  set_round_trip(20ms);
  End& end = join(near, machine(), there, back).left;
  const auto has_bbr = [&] {
    return dynamic_cast<const reliable::Bbr*>(&*end.connection.paths().routes()[0].congestion) !=
           nullptr;
  };
  end.send(4 * kMiB);
  network.run_for(3s);
  EXPECT_TRUE(has_bbr());
  network.run_for(5s);
  EXPECT_FALSE(has_bbr());
  end.send(4 * kMiB);
  network.run_for(1s);  // of which the cable needs 0.7 s
  EXPECT_TRUE(has_bbr());
  EXPECT_EQ(end.connection.delivered_bytes() / kMiB, 8U);
}

TEST_F(LongPath, TheControllerFollowsTheLengthOfThePath) {
  there.gigabits = 0.1;
  set_round_trip(10ms);
  End& end = add_sender();
  network.run_for(100ms);
  EXPECT_EQ(algorithm_of(end), Algorithm::kBbr);
  set_round_trip(20us);
  network.run_for(6s);
  EXPECT_EQ(algorithm_of(end), Algorithm::kDelay);
}

}  // namespace
}  // namespace weft::test
